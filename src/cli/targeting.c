#include "cli/targeting.h"

#include "base/text.h"
#include "passes.h"

bool choose_target(const Options *options, const Table *table, Target *target, const char **reason,
                   Error *err)
{
    const char *name = options->ep ? options->ep : "cpu";
    *reason = options->ep ? "--ep" : "the default";
    /* In the pipeline's order, so that the order of the options does not matter. */
    Strings features = pass_names(table->arena, true), wanted = options->selection.features;
    EACH (feature, features) {
        if (!options->ep && is_among(wanted, *feature) &&
            provider_since(find_provider(table, name), find_pass(*feature)->needs, NO_DTYPE) ==
                NEVER) {
            name = "cuda";
            *reason = arena_printf(table->arena, "%s needs it", *feature);
        }
    }
    *target = (Target){table, find_provider(table, name),
                       options->ort_version ? options->ort_version : OLDEST_RUNTIME};
    if (!target->provider) {
        Strings names = {0};
        EACH (provider, table->providers)
            PUSH(table->arena, &names, (*provider)->name);
        return fail(err, "unknown EP '%s'; the valid ones are %s", name,
                    join(table->arena, names, ", "));
    }
    EACH (feature, wanted) {
        Version since = provider_since(target->provider, find_pass(*feature)->needs, NO_DTYPE);
        if (!options->ort_version && since != NEVER)
            target->version = MAX(target->version, since);
    }
    return true;
}
