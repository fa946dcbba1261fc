#include "job/targeting.h"

#include "base/text.h"
#include "passes/passes.h"
#include "target/needs.h"

/* A capability that an option needs. */
typedef struct Requirement {
    const char *option;
    Capability capability;
    Dtype dtype;
} Requirement;
typedef VEC(Requirement) Requirements;

/* In the pipeline's order, so that the order of the options does not matter. */
static Requirements requirements_of(const Options *options, Arena *arena)
{
    Requirements requirements = {0};
    Strings features = pass_names(arena, true);
    if (options->dtype)
        PUSH(arena, &requirements,
             (Requirement){.option = dtype_name(options->dtype),
                           .capability = CAN_MATMUL,
                           .dtype = options->dtype});
    Settings asked = {.encoding.format = options->format, .quantize_rules = options->quantize_as};
    EACH_FORMAT (format)
        if (asks_for_format(&asked, format) && format->kind != AFFINE &&
            !selects_feature(&options->selection, "split-k"))
            PUSH(arena, &requirements,
                 (Requirement){.option = format->name, .capability = capability_for(format)});
    EACH (feature, features)
        if (is_among(options->selection.features, *feature))
            PUSH(arena, &requirements,
                 (Requirement){.option = *feature, .capability = find_pass(*feature)->needs});
    return requirements;
}

const Provider *provider_named(const Table *table, const char *name, Error *err)
{
    const Provider *found = find_provider(table, name);
    if (found)
        return found;
    Strings names = {0};
    EACH (provider, table->providers)
        PUSH(table->arena, &names, (*provider)->name);
    error_set(err, "unknown execution provider '%s'; the valid ones are %s", name,
              join(table->arena, names, ", "));
    return NULL;
}

bool choose_target(const Options *options, const Table *table, Target *target, const char **reason,
                   Error *err)
{
    const char *name = options->ep ? options->ep : "cpu";
    *reason = options->ep ? "from --ep" : "the default";
    Requirements requirements = requirements_of(options, table->arena);
    EACH (needed, requirements) {
        bool is_lacking =
            provider_since(find_provider(table, name), needed->capability, needed->dtype) == NEVER;
        /* Our kernels run on the CPU too, but it is a GPU that they speed up. */
        bool is_own = needed->capability == CAN_SPLIT_K || needed->capability == CAN_ROUTER;
        if (!options->ep && !equals(name, "cuda") && (is_lacking || is_own)) {
            name = "cuda";
            *reason = arena_printf(table->arena, "chosen for %s", needed->option);
        }
    }
    *target = (Target){.table = table,
                       .provider = provider_named(table, name, err),
                       .version = options->ort_version ? options->ort_version : OLDEST_RUNTIME};
    if (!target->provider)
        return false;
    EACH (needed, requirements) {
        Version since = provider_since(target->provider, needed->capability, needed->dtype);
        if (!options->ort_version && since != NEVER)
            target->version = MAX(target->version, since);
    }
    return true;
}
