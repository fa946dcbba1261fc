/* What became of each weight. One that is new is looked for among the old: whole, transposed, or as
 * several stacked. */
#include "diff/catalog.h"

#include "base/text.h"
#include "diff/roles.h"
#include "ir/print.h"
#include "weights/convert.h"

#include <inttypes.h>

typedef struct Fates {
    Alignment *alignment;
    bool *is_kept[SIDES]; /* by value id: it is accounted for */
    Map groups;           /* the WeightChange for each fate and types */
    Roles roles;
    Diff *diff;
} Fates;

const char *fate_name(Fate fate)
{
    static const char *const names[] = {
        [CHANGED] = "changed",   [TRANSPOSED] = "transposed", [PACKED] = "packed",
        [UNPACKED] = "unpacked", [SHARED] = "shared",         [ADDED] = "added",
        [REMOVED] = "removed",
    };
    return names[fate];
}

static Values just(Value **value)
{
    return (Values){.at = value, .count = 1};
}

static const char *types_of(Arena *arena, Values weights)
{
    Buffer out = {0};
    EACH (weight, weights) {
        buffer_printf(&out, "%s", weight == weights.at ? "" : " + ");
        print_tensor_type(&out, (*weight)->tensor);
    }
    return buffer_finish(&out, arena);
}

static void count_change(Fates *fates, WeightChange change, Role role)
{
    Arena *arena = fates->alignment->arena;
    change.role = role.name;
    void **slot = map_name_slot(
        &fates->groups, arena_printf(arena, "%d %s %s %s", change.fate, change.types[BEFORE],
                                     change.types[AFTER], role.name ? role.name : ""));
    if (!*slot) {
        *slot = arena_copy(arena, &change, 1, sizeof change);
        PUSH(arena, &fates->diff->weights, *slot);
    }
    WeightChange *group = *slot;
    group->count++;
    if (role.name && role.layer >= 0)
        insert_number(arena, &group->layers, role.layer);
}

static void account_for(Fates *fates, Values before, Values after)
{
    Alignment *alignment = fates->alignment;
    EACH (old, before) {
        fates->is_kept[BEFORE][(*old)->id] = true;
        EACH (weight, after) {
            fates->is_kept[AFTER][(*weight)->id] = true;
            PUSH(alignment->arena, &alignment->derivations,
                 (Derivation){.before = *old, .after = *weight});
        }
    }
}

static void record(Fates *fates, Fate fate, Values before, Values after)
{
    Arena *arena = fates->alignment->arena;
    Values named = after.count && fate != SHARED ? after : before;
    WeightChange change = {.fate = fate,
                           .types = {types_of(arena, before), types_of(arena, after)},
                           .name = printable(arena, named.at[0]->name)};
    count_change(fates, change, fate == CHANGED ? fates->roles.by_id[after.at[0]->id] : (Role){0});
    if (fate != SHARED && fate != REMOVED)
        account_for(fates, before, after);
}

/* "int4[64,32]" stands for the codes, the scales and the zero points together. */
static const char *type_of_matrix(Arena *arena, const StoredMatrix *matrix)
{
    const int64_t *dims = matrix->values->dims;
    if (matrix->grid.bits || view_weight(matrix->readers.at[0]).is_prepacked)
        return arena_printf(arena, "%s[%" PRId64 ",%" PRId64 "]", matrix->grid.name, dims[0],
                            dims[1]);
    return types_of(arena, matrix->parts);
}

static void record_rounded(Fates *fates, const Rounded *rounded)
{
    Arena *arena = fates->alignment->arena;
    const StoredMatrix *matrix = rounded->matrix;
    Strings sources = {0};
    EACH (source, rounded->sources) {
        PUSH(arena, &sources, type_of_matrix(arena, *source));
        account_for(fates, (*source)->parts, matrix->parts);
    }
    WeightChange change = {.fate = CHANGED,
                           .types = {join(arena, sources, " + "), type_of_matrix(arena, matrix)},
                           .name = printable(arena, matrix->parts.at[0]->name)};
    count_change(fates, change, (Role){.name = matrix->role, .layer = matrix->layer});
}

/* Records where a weight of the second model came from. False if nothing is found. */
static bool trace_new_weight(Fates *fates, Value *weight, Catalog *before)
{
    bool is_transposed = false;
    Values parts = find_parts(before, weight->tensor, &is_transposed);
    Value *source = parts.count == 1 ? parts.at[0] : NULL;
    Value *paired = fates->alignment->values[AFTER][weight->id];
    if (source && !is_transposed && (!paired || paired == source))
        fates->is_kept[BEFORE][source->id] = true;
    else if (paired && paired->tensor && paired != source)
        record(fates, CHANGED, just(&paired), just(&weight));
    else if (parts.count > 0)
        record(fates, source ? TRANSPOSED : PACKED, parts, just(&weight));
    else
        return false;
    return true;
}

/* Records the new weights that are old ones in `dtype`, such as a norm's scale or packed biases. */
static void trace_conversions(Fates *fates, Values old_weights, Values added, Dtype dtype)
{
    Arena *arena = fates->alignment->arena;
    Values wanted = {0}, stand_ins = {0};
    EACH (weight, added)
        if ((*weight)->tensor->dtype == dtype)
            PUSH(arena, &wanted, *weight);
    EACH (old, old_weights) {
        const Tensor *tensor = (*old)->tensor;
        if (!wanted.count || fates->is_kept[BEFORE][(*old)->id] || tensor->dtype == dtype ||
            !is_convertible(tensor->dtype) || !tensor_has_axes(tensor))
            continue;
        Value *stand_in = arena_copy(arena, *old, 1, sizeof(Value));
        stand_in->tensor =
            tensor_saturate(arena, tensor, dtype, (*old)->name, (float)largest_float(dtype));
        stand_in->derived_from = *old;
        PUSH(arena, &stand_ins, stand_in);
    }
    if (!stand_ins.count)
        return;
    Catalog *catalog = catalog_of(fates->alignment, stand_ins, fates->is_kept[BEFORE]);
    EACH (weight, wanted) {
        bool is_transposed;
        Values parts = find_parts(catalog, (*weight)->tensor, &is_transposed), sources = {0};
        EACH (part, parts)
            PUSH(arena, &sources, (Value *)(*part)->derived_from);
        if (sources.count)
            record(fates, CHANGED, sources, just(weight));
    }
}

/* An old weight is not lost if it was cut up, or if it is, perhaps transposed, one that stays. */
static void trace_old_weight(Fates *fates, Value *weight, Catalog *added, Catalog *staying)
{
    bool is_transposed;
    Values parts = find_parts(added, weight->tensor, &is_transposed);
    if (parts.count > 0) {
        record(fates, UNPACKED, just(&weight), parts);
        return;
    }
    Value *duplicate = find_whole(staying, weight->tensor);
    if (duplicate)
        record(fates, SHARED, just(&weight), just(&duplicate));
    else
        record(fates, REMOVED, just(&weight), (Values){0});
}

static void trace_old_weights(Fates *fates, Values weights, Values added)
{
    Values staying = {0}, gone = {0};
    EACH (weight, weights) {
        Values *group = fates->is_kept[BEFORE][(*weight)->id] ? &staying : &gone;
        PUSH(fates->alignment->arena, group, *weight);
    }
    if (!gone.count)
        return;
    Catalog *of_added = catalog_of(fates->alignment, added, fates->is_kept[AFTER]);
    /* In a catalog of all old weights, each that is gone would pass all its duplicates. */
    Catalog *of_staying = catalog_of(fates->alignment, staying, fates->is_kept[BEFORE]);
    EACH (weight, gone)
        trace_old_weight(fates, *weight, of_added, of_staying);
}

void diff_weights(Alignment *alignment, Diff *diff)
{
    Arena *arena = alignment->arena;
    Fates fates = {.alignment = alignment, .groups = {.arena = arena}, .diff = diff};
    Values weights[SIDES], changed = {0}, added = {0};
    for (int side = BEFORE; side < SIDES; side++) {
        fates.is_kept[side] = NEW(arena, bool, alignment->model[side]->value_count);
        weights[side] = weights_of(alignment->model[side], arena);
        diff->sides[side].weights = weights[side].count;
        EACH (weight, weights[side])
            diff->sides[side].weight_bytes += (*weight)->tensor->size;
    }
    bool *is_same = NEW(arena, bool, alignment->model[AFTER]->value_count);
    EACH (weight, weights[AFTER]) {
        const Value *old = alignment->values[AFTER][(*weight)->id];
        is_same[(*weight)->id] = old && old->tensor && same_constants(alignment, old, *weight);
        if (is_same[(*weight)->id])
            fates.is_kept[BEFORE][old->id] = true;
        else
            PUSH(arena, &changed, *weight);
    }
    if (!changed.count && weights[BEFORE].count == weights[AFTER].count)
        return;
    fates.roles = find_roles(alignment, is_same);
    EACH (rounded, fates.roles.rounded)
        record_rounded(&fates, rounded);
    Catalog *before = catalog_of(alignment, weights[BEFORE], fates.is_kept[BEFORE]);
    EACH (weight, changed)
        if (!fates.is_kept[AFTER][(*weight)->id] && !trace_new_weight(&fates, *weight, before))
            PUSH(arena, &added, *weight);
    for (Dtype dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (is_convertible(dtype))
            trace_conversions(&fates, weights[BEFORE], added, dtype);
    trace_old_weights(&fates, weights[BEFORE], added);
    EACH (weight, added)
        if (!fates.is_kept[AFTER][(*weight)->id])
            record(&fates, ADDED, (Values){0}, just(weight));
}
