/* rewrite list eps|features|passes */
#include "cli/commands.h"

#include "base/text.h"
#include "cli/console.h"
#include "passes.h"
#include "report/phrases.h"
#include "target/file.h"

static void print_provider(Buffer *out, Arena *arena, const Provider *provider)
{
    buffer_printf(out, "%s\n", printable(arena, provider->name));
    for (Capability capability = 0; capability < CAPABILITY_COUNT; capability++) {
        Strings types = {0};
        for (Dtype dtype = 0; dtype < DTYPE_COUNT; dtype++) {
            Version since = provider->since[capability][dtype];
            if (since != NEVER)
                PUSH(arena, &types,
                     since == OLDEST_RUNTIME
                         ? dtype_name(dtype)
                         : arena_printf(arena, "%s (from %s)", dtype_name(dtype),
                                        format_version(arena, since)));
        }
        if (types.count)
            buffer_printf(out, "  %-19s%s\n", capability_name(capability),
                          join(arena, types, ", "));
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
