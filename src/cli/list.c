/* rewrite list eps|features|passes */
#include "cli/commands.h"

#include "base/text.h"
#include "cli/console.h"
#include "passes/passes.h"
#include "report/phrases.h"
#include "target/file.h"

/* "f16 (from 1.26) (slow from 1.30)" */
static const char *describe_type(Arena *arena, const Provider *provider, Capability capability,
                                 Dtype dtype)
{
    Version since = provider->since[capability][dtype],
            slow = provider->slow_from[capability][dtype];
    Buffer text = {0};
    buffer_printf(&text, "%s", dtype_name(dtype));
    if (since != OLDEST_RUNTIME)
        buffer_printf(&text, " (from %s)", format_version(arena, since));
    if (slow != NEVER)
        buffer_printf(&text, " (slow from %s)", format_version(arena, slow));
    return buffer_finish(&text, arena);
}

static void print_provider(Buffer *out, Arena *arena, const Provider *provider)
{
    buffer_printf(out, "%s\n", printable(arena, provider->name));
    for (Capability capability = 0; capability < CAPABILITY_COUNT; capability++) {
        Strings types = {0};
        bool is_limited = false;
        for (Dtype dtype = 0; dtype < DTYPE_COUNT; dtype++) {
            Version since = provider->since[capability][dtype];
            is_limited |= dtype_is_float(dtype) && since != OLDEST_RUNTIME;
            if (since != NEVER)
                PUSH(arena, &types, describe_type(arena, provider, capability, dtype));
        }
        /* Of the usual capabilities, only the exceptions are news. */
        if (capability >= FIRST_USUAL_CAPABILITY ? is_limited : types.count > 0)
            buffer_printf(out, "  %-22s%s\n", capability_name(capability),
                          types.count ? join(arena, types, ", ") : "never");
    }
    if (provider->largest_tensor)
        buffer_printf(out, "  no tensor above %s\n", format_size(arena, provider->largest_tensor));
}

static void print_passes(Buffer *out, const Table *table, const char *topic, bool as_json)
{
    cJSON *document = new_document();
    cJSON *list = cJSON_AddArrayToObject(document, topic);
    Strings names = pass_names(table->arena, equals(topic, "features"));
    EACH (name, names) {
        const Pass *pass = find_pass(*name);
        Strings providers = {0};
        EACH (provider, table->providers)
            if (pass->is_feature && provider_since(*provider, pass->needs, NO_DTYPE) != NEVER)
                PUSH(table->arena, &providers, printable(table->arena, (*provider)->name));
        cJSON *item = add_item(list);
        cJSON_AddStringToObject(item, "name", pass->name);
        cJSON_AddStringToObject(item, "summary", pass->summary);
        cJSON_AddBoolToObject(item, "opt_in", pass->is_feature);
        if (providers.count)
            add_texts(item, "eps", providers);
        if (!as_json)
            buffer_printf(out, "%-19s%s%s\n", pass->name, pass->summary,
                          pass->is_feature ? arena_printf(table->arena, " (opt-in; %s)",
                                                          join(table->arena, providers, ", "))
                                           : "");
    }
    if (as_json)
        append_json(out, document);
    else
        cJSON_Delete(document);
}

Status run_list(const Options *options, const Table *table, Error *err)
{
    const char *topic = options->operands.at[0];
    Buffer out = {0};
    if (equals(topic, "features") || equals(topic, "passes")) {
        print_passes(&out, table, topic, options->json);
    } else if (!equals(topic, "eps")) {
        error_set(err, "'rewrite list' takes one of eps, features and passes, not '%s'", topic);
        return TROUBLE;
    } else if (options->json) {
        append_json(&out, table_to_json(table));
    } else {
        EACH (provider, table->providers)
            print_provider(&out, table->arena, *provider);
    }
    return print_result(&out, err) ? DONE : TROUBLE;
}
