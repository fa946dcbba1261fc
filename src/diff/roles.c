#include "diff/roles.h"

#include "base/text.h"
#include "rounding/match.h"
#include "survey/layer_numbers.h"

static const char *role_of_vector(const Node *reader, const Value *weight)
{
    if (weight->tensor->rank != 1 || !dtype_is_float(weight->tensor->dtype))
        return NULL;
    if (op_is(reader->op, NORMALIZES) || reader->op == OP_Mul)
        return "norm";
    return reader->op == OP_Add || op_is(reader->op, IS_MATMUL) ? "bias" : NULL;
}

static Role *name_weights(const Model *model, StoredMatrices matrices, Arena *arena)
{
    Role *roles = NEW(arena, Role, model->value_count);
    Flow flow = trace_flow(model, arena);
    Attentions attentions = find_attentions(model, &flow, arena);
    if (!attentions.count)
        return roles;
    const int *layers = number_layers(model, attentions, arena);
    Values weights = weights_of(model, arena);
    EACH (weight, weights) {
        const Node *reader = sole_reader(*weight);
        if (reader)
            roles[(*weight)->id] =
                (Role){.name = role_of_vector(reader, *weight), .layer = layers[reader->id]};
    }
    EACH (matrix, matrices)
        EACH (part, (*matrix)->parts)
            roles[(*part)->id] = (Role){.name = (*matrix)->role, .layer = (*matrix)->layer};
    return roles;
}

/* Equal for matrices whose stored bytes could be compared. */
static const char *form_of(const StoredMatrix *matrix, Arena *arena)
{
    const Node *reader = matrix->readers.at[0];
    return arena_printf(arena, "%s %s", matrix->grid.name,
                        view_weight(reader).is_prepacked ? reader->type : "");
}

static StoredMatrices unaccounted(StoredMatrices matrices, const bool *is_kept, Arena *arena)
{
    StoredMatrices left = {0};
    EACH (matrix, matrices)
        if (!is_kept[(*matrix)->parts.at[0]->id])
            PUSH(arena, &left, *matrix);
    return left;
}

static bool has_several_forms(StoredMatrices before, StoredMatrices after, Arena *arena)
{
    const StoredMatrices sides[SIDES] = {before, after};
    if (!before.count || !after.count)
        return false;
    const char *first = form_of(before.at[0], arena);
    for (int side = BEFORE; side < SIDES; side++)
        EACH (matrix, sides[side])
            if (!equals(form_of(*matrix, arena), first))
                return true;
    return false;
}

static void add_source(Map *sources_by_matrix, StoredMatrix *matrix, const StoredMatrix *source)
{
    void **slot = map_slot(sources_by_matrix, &matrix, sizeof(StoredMatrix *));
    if (!*slot)
        *slot = NEW(sources_by_matrix->arena, StoredMatrices, 1);
    PUSH(sources_by_matrix->arena, (StoredMatrices *)*slot, (StoredMatrix *)source);
}

Roles find_roles(Alignment *alignment, const bool *is_kept)
{
    /* Other tools' quantizers count too, and nothing is judged here. */
    const double slack = 2;
    Arena *arena = alignment->arena;
    ModelPair *models = alignment->models;
    StoredMatrices all = find_matrices(models->b, arena);
    Roles roles = {.by_id = name_weights(models->b, all, arena)};
    /* A tied table may stay in float for its lookup, and yet be the source of a quantized copy. */
    StoredMatrices before = find_matrices(models->a, arena);
    StoredMatrices after = unaccounted(all, is_kept, arena);
    if (!has_several_forms(before, after, arena))
        return roles;
    note_calibration(after, models->b, models->a, arena);
    WeightMatches matches;
    Dtype precision = coarser_float(coarsest_float(models->a), coarsest_float(models->b));
    if (!match_weights(before, after, precision, slack, arena, &matches, models->err)) {
        models->failed = true;
        return roles;
    }
    Map sources = {.arena = arena};
    EACH (match, matches.matches)
        EACH (matrix, match->counterparts)
            if (!equals(form_of(match->source, arena), form_of(*matrix, arena)))
                add_source(&sources, *matrix, match->source);
    EACH (matrix, after) {
        const StoredMatrices *own = map_get(&sources, matrix, sizeof(StoredMatrix *));
        if (own)
            PUSH(arena, &roles.rounded, (Rounded){.matrix = *matrix, .sources = *own});
    }
    return roles;
}
