/* rewrite list eps|features|options|passes */
#include "job/commands.h"

#include "base/text.h"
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
            if (dtype_is_float(dtype) && since != OLDEST_RUNTIME)
                is_limited = true;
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

/* The providers that have a feature. None for another pass. */
static Strings providers_with(const Table *table, const Pass *pass)
{
    Strings names = {0};
    EACH (provider, table->providers)
        if (pass->is_feature && provider_since(*provider, pass->needs, NO_DTYPE) != NEVER)
            PUSH(table->arena, &names, printable(table->arena, (*provider)->name));
    return names;
}

static void print_passes(Buffer *out, const Table *table, Strings names)
{
    EACH (name, names) {
        const Pass *pass = find_pass(*name);
        buffer_printf(out, "%-19s%s", pass->name, pass->summary);
        if (pass->is_feature)
            buffer_printf(out, " (opt-in; %s)",
                          join(table->arena, providers_with(table, pass), ", "));
        buffer_printf(out, "\n");
    }
}

static cJSON *record_passes(const Table *table, const char *key, Strings names)
{
    cJSON *document = new_document();
    cJSON *list = cJSON_AddArrayToObject(document, key);
    EACH (name, names) {
        const Pass *pass = find_pass(*name);
        cJSON *item = add_item(list);
        add_text(item, "name", pass->name);
        add_text(item, "summary", pass->summary);
        cJSON_AddBoolToObject(item, "opt_in", pass->is_feature);
        Strings providers = providers_with(table, pass);
        if (providers.count)
            add_texts(item, "eps", providers);
    }
    return document;
}

static rewrite_status list_options(Job *job)
{
    OptionUsages options = describe_options(&job->arena);
    if (!job->options.json) {
        Buffer out = {0};
        EACH (option, options)
            print_option(&out, option, &job->arena);
        return status_of(job_output(job, &out));
    }
    cJSON *document = new_document(), *list = cJSON_AddArrayToObject(document, "options");
    EACH (option, options) {
        cJSON *item = add_item(list);
        add_text(item, "name", option->name);
        add_text(item, "value", option->value);
        add_text(item, "summary", option->help);
        add_texts(item, "choices", option->choices);
        add_texts(item, "commands", option->commands);
    }
    job_set_json(job, document);
    return status_of(job_output_json(job));
}

rewrite_status run_list(Job *job)
{
    const char *topic = job->options.operands.at[0];
    const Table *table = &job->table;
    if (equals(topic, "options"))
        return list_options(job);
    bool lists_providers = equals(topic, "eps");
    if (!lists_providers && !equals(topic, "features") && !equals(topic, "passes")) {
        error_set(&job->err,
                  "'rewrite list' takes one of eps, features, options and passes, not '%s'", topic);
        return REWRITE_ERROR;
    }
    Strings passes = pass_names(&job->arena, equals(topic, "features"));
    if (job->options.json) {
        job_set_json(job,
                     lists_providers ? table_to_json(table) : record_passes(table, topic, passes));
        return status_of(job_output_json(job));
    }
    Buffer out = {0};
    if (lists_providers) {
        EACH (provider, table->providers)
            print_provider(&out, &job->arena, *provider);
    } else {
        print_passes(&out, table, passes);
    }
    return status_of(job_output(job, &out));
}
