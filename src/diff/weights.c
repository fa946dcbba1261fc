/* What became of each weight. One that is new is looked for among the old: whole, transposed, or as
 * several stacked. */
#include "diff/catalog.h"

#include "base/text.h"
#include "ir/print.h"

typedef struct Fates {
    Alignment *alignment;
    bool *is_kept[SIDES]; /* by value id: it is accounted for */
    Map groups;           /* the WeightChange for each fate and types */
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

static void record(Fates *fates, Fate fate, Values before, Values after)
{
    Alignment *alignment = fates->alignment;
    Arena *arena = alignment->arena;
    Values named = after.count && fate != SHARED ? after : before;
    WeightChange change = {.fate = fate,
                           .types = {types_of(arena, before), types_of(arena, after)},
                           .name = printable(arena, named.at[0]->name)};
    void **slot =
        map_name_slot(&fates->groups, arena_printf(arena, "%d %s %s", fate, change.types[BEFORE],
                                                   change.types[AFTER]));
    if (!*slot) {
        *slot = arena_copy(arena, &change, 1, sizeof change);
        PUSH(arena, &fates->diff->weights, *slot);
    }
    WeightChange *group = *slot;
    group->count++;
    if (fate == SHARED || fate == REMOVED)
        return;
    EACH (old, before) {
        fates->is_kept[BEFORE][(*old)->id] = true;
        EACH (weight, after) {
            fates->is_kept[AFTER][(*weight)->id] = true;
            PUSH(arena, &alignment->derivations, (Derivation){.before = *old, .after = *weight});
        }
    }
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
    EACH (weight, weights[AFTER]) {
        const Value *old = alignment->values[AFTER][(*weight)->id];
        if (old && old->tensor && same_constants(alignment, old, *weight))
            fates.is_kept[BEFORE][old->id] = true;
        else
            PUSH(arena, &changed, *weight);
    }
    if (!changed.count && weights[BEFORE].count == weights[AFTER].count)
        return;
    Catalog *before = catalog_of(alignment, weights[BEFORE], fates.is_kept[BEFORE]);
    EACH (weight, changed)
        if (!trace_new_weight(&fates, *weight, before))
            PUSH(arena, &added, *weight);
    trace_old_weights(&fates, weights[BEFORE], added);
    EACH (weight, added)
        if (!fates.is_kept[AFTER][(*weight)->id])
            record(&fates, ADDED, (Values){0}, just(weight));
}
