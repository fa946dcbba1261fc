#include "cli/targeting.h"

#include "base/text.h"
#include "passes/passes.h"
#include "target/needs.h"

typedef struct Wish {
    const char *option;
    Capability capability;
    Dtype dtype;
} Wish;
typedef VEC(Wish) Wishes;

/* In the pipeline's order, so that the order of the options does not matter. */
static Wishes wishes_of(const Options *options, Arena *arena)
{
    Wishes wishes = {0};
    Strings features = pass_names(arena, true);
    if (options->dtype)
        PUSH(arena, &wishes,
             (Wish){.option = dtype_name(options->dtype),
                    .capability = CAN_MATMUL,
                    .dtype = options->dtype});
    if (options->format && options->format->kind != AFFINE &&
        !selects_feature(&options->selection, "split-k"))
        PUSH(
            arena, &wishes,
            (Wish){.option = options->format->name, .capability = capability_for(options->format)});
    EACH (feature, features)
        if (is_among(options->selection.features, *feature))
            PUSH(arena, &wishes,
                 (Wish){.option = *feature, .capability = find_pass(*feature)->needs});
    return wishes;
}

bool choose_target(const Options *options, const Table *table, Target *target, const char **reason,
                   Error *err)
{
    const char *name = options->ep ? options->ep : "cpu";
    *reason = options->ep ? "--ep" : "the default";
    Wishes wishes = wishes_of(options, table->arena);
    EACH (wish, wishes) {
        bool is_lacking =
            provider_since(find_provider(table, name), wish->capability, wish->dtype) == NEVER;
        /* Our kernels run on the CPU too, but it is a GPU that they speed up. */
        bool is_own = wish->capability == CAN_SPLIT_K || wish->capability == CAN_ROUTER;
        if (!options->ep && !equals(name, "cuda") && (is_lacking || is_own)) {
            name = "cuda";
            *reason = arena_printf(table->arena, is_lacking ? "%s needs it" : "%s is meant for it",
                                   wish->option);
        }
    }
    *target = (Target){.table = table,
                       .provider = find_provider(table, name),
                       .version = options->ort_version ? options->ort_version : OLDEST_RUNTIME};
    if (!target->provider) {
        Strings names = {0};
        EACH (provider, table->providers)
            PUSH(table->arena, &names, (*provider)->name);
        return fail(err, "unknown EP '%s'; the valid ones are %s", name,
                    join(table->arena, names, ", "));
    }
    EACH (wish, wishes) {
        Version since = provider_since(target->provider, wish->capability, wish->dtype);
        if (!options->ort_version && since != NEVER)
            target->version = MAX(target->version, since);
    }
    return true;
}
