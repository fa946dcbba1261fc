/* What became of each weight. One that is new is looked for among the old: whole, transposed, or as
 * several stacked. */
#include "diff/align.h"

#include "base/text.h"
#include "io/print.h"
#include "weights/compare.h"
#include "weights/rearrange.h"

enum { MOST_PARTS = 16 };

/* A weight, as it is or turned. */
typedef struct Candidate {
    Value *weight;
    const Tensor *tensor;
    uint64_t sample;
    struct Candidate *next; /* with the same first row */
} Candidate;

/* Weights of one model, to be looked for in those of the other. */
typedef struct Search {
    Alignment *alignment;
    Map by_first_row;
    bool *is_kept; /* by value id: it is accounted for */
} Search;

typedef struct Fates {
    Search searches[SIDES];
    Map groups;
    Diff *diff;
} Fates;

const char *fate_name(Fate fate)
{
    return (const char *[]){"changed", "transposed", "packed", "unpacked",
                            "shared",  "added",      "removed"}[fate];
}

static uint64_t sample_of(const Search *search, const Tensor *tensor)
{
    ModelPair *models = search->alignment->models;
    uint64_t sample = 0;
    models->failed |= !tensor_fingerprint(tensor, &sample, models->err);
    return sample;
}

static const Tensor *rows_of(const Search *search, const Tensor *tensor, int64_t first,
                             int64_t count)
{
    return tensor_has_axes(tensor) && tensor->size
               ? tensor_rows(search->alignment->arena, tensor, first, count)
               : tensor;
}

static void add_candidate(Search *search, Value *weight, const Tensor *tensor)
{
    uint64_t key = sample_of(search, rows_of(search, tensor, 0, 1));
    void **slot = map_slot(&search->by_first_row, &key, sizeof key);
    *slot = arena_copy(search->alignment->arena,
                       &(Candidate){weight, tensor, sample_of(search, tensor), *slot}, 1,
                       sizeof(Candidate));
}

static const Tensor *turned(const Search *search, const Tensor *tensor)
{
    return tensor->rank >= 2 && tensor_has_axes(tensor)
               ? tensor_turn(search->alignment->arena, tensor)
               : NULL;
}

/* The weight that a tensor continues with at `row`. One that is not accounted for yet wins. */
static const Candidate *find_part(Search *search, const Tensor *tensor, int64_t row)
{
    uint64_t key = sample_of(search, rows_of(search, tensor, row, 1));
    for (int wants_kept = 0; wants_kept < 2; wants_kept++) {
        for (const Candidate *each = map_get(&search->by_first_row, &key, sizeof key); each;
             each = each->next) {
            int64_t rows = each->tensor->rank ? each->tensor->dims[0] : 1;
            if (search->is_kept[each->weight->id] != wants_kept ||
                (tensor->rank && rows > tensor->dims[0] - row))
                continue;
            const Tensor *part = rows_of(search, tensor, row, rows);
            if (sample_of(search, part) == each->sample &&
                same_tensors(search->alignment->models, each->tensor, part))
                return each;
        }
    }
    return NULL;
}

/* The weights that a tensor is a stack of; none if it is not. */
static Values find_stack(Search *search, const Tensor *tensor, bool *is_turned)
{
    Values parts = {0};
    int64_t rows = tensor_has_axes(tensor) ? tensor->dims[0] : 1;
    for (int64_t row = 0; row < rows;) {
        const Candidate *part = parts.count < MOST_PARTS ? find_part(search, tensor, row) : NULL;
        if (!part)
            return (Values){0};
        PUSH(search->alignment->arena, &parts, part->weight);
        *is_turned = part->tensor != part->weight->tensor;
        row += tensor_has_axes(tensor) ? MAX(part->tensor->dims[0], 1) : 1;
    }
    return parts;
}

static Values find_parts(Search *search, const Tensor *tensor, bool *is_turned)
{
    Values parts = find_stack(search, tensor, is_turned);
    return parts.count || !turned(search, tensor)
               ? parts
               : find_stack(search, turned(search, tensor), is_turned);
}

static void add_candidates(Search *search, Values weights)
{
    for (size_t i = weights.count; i--;) {
        Value *weight = weights.at[i];
        if (turned(search, weight->tensor))
            add_candidate(search, weight, turned(search, weight->tensor));
        add_candidate(search, weight, weight->tensor);
    }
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
    Alignment *alignment = fates->searches->alignment;
    Arena *arena = alignment->arena;
    WeightChange change = {
        fate,
        {types_of(arena, before), types_of(arena, after)},
        printable(arena, (after.count && fate != SHARED ? after : before).at[0]->name)};
    void **slot =
        map_name_slot(&fates->groups, arena_printf(arena, "%d %s %s", fate, change.types[BEFORE],
                                                   change.types[AFTER]));
    if (!*slot)
        PUSH(arena, &fates->diff->weights, *slot = arena_copy(arena, &change, 1, sizeof change));
    ((WeightChange *)*slot)->count++;
    if (fate == SHARED || fate == REMOVED)
        return;
    EACH (old, before) {
        fates->searches[BEFORE].is_kept[(*old)->id] = true;
        EACH (weight, after) {
            fates->searches[AFTER].is_kept[(*weight)->id] = true;
            PUSH(arena, &alignment->descents, (Descent){*old, *weight});
        }
    }
}

/* False if nothing is found that it came from. */
static bool trace_new_weight(Fates *fates, Value *weight)
{
    Search *search = &fates->searches[BEFORE];
    bool is_turned = false;
    Values parts = find_parts(search, weight->tensor, &is_turned);
    Value *old = search->alignment->values[AFTER][weight->id];
    if (parts.count == 1 && !is_turned && (!old || old == parts.at[0]))
        search->is_kept[parts.at[0]->id] = true;
    else if (old && old->tensor && (parts.count != 1 || parts.at[0] != old))
        record(fates, CHANGED, (Values){&old, 1}, (Values){&weight, 1});
    else if (parts.count)
        record(fates, parts.count > 1 ? PACKED : TRANSPOSED, parts, (Values){&weight, 1});
    return parts.count || (old && old->tensor);
}

/* An old weight is not lost if it was cut up, or if it is, perhaps transposed, one that stays. */
static void trace_old_weight(Fates *fates, Value *weight)
{
    Search *search = &fates->searches[BEFORE];
    bool is_turned;
    Values rest = find_parts(&fates->searches[AFTER], weight->tensor, &is_turned);
    Fate fate = rest.count ? UNPACKED : REMOVED;
    uint64_t key = sample_of(search, rows_of(search, weight->tensor, 0, 1)),
             sample = sample_of(search, weight->tensor);
    for (Candidate *each = map_get(&search->by_first_row, &key, sizeof key); each && !rest.count;
         each = each->next) {
        if (search->is_kept[each->weight->id] && each->sample == sample &&
            same_tensors(search->alignment->models, each->tensor, weight->tensor)) {
            rest = (Values){&each->weight, 1};
            fate = SHARED;
        }
    }
    record(fates, fate, (Values){&weight, 1}, rest);
}

void diff_weights(Alignment *alignment, Diff *diff)
{
    Arena *arena = alignment->arena;
    Fates fates = {.groups = {arena}, diff};
    Values weights[SIDES], changed = {0}, added = {0};
    for (int side = BEFORE; side < SIDES; side++) {
        fates.searches[side] =
            (Search){alignment, {arena}, NEW(arena, bool, alignment->model[side]->value_count)};
        weights[side] = weights_of(alignment->model[side], arena);
        diff->sides[side].weights = weights[side].count;
        EACH (weight, weights[side])
            diff->sides[side].weight_bytes += (*weight)->tensor->size;
    }
    EACH (weight, weights[AFTER]) {
        const Value *old = alignment->values[AFTER][(*weight)->id];
        if (old && old->tensor && same_constants(alignment, old, *weight))
            fates.searches[BEFORE].is_kept[old->id] = true;
        else
            PUSH(arena, &changed, *weight);
    }
    if (!changed.count && weights[BEFORE].count == weights[AFTER].count)
        return;
    add_candidates(&fates.searches[BEFORE], weights[BEFORE]);
    EACH (weight, changed)
        if (!trace_new_weight(&fates, *weight))
            PUSH(arena, &added, *weight);
    add_candidates(&fates.searches[AFTER], added);
    EACH (weight, weights[BEFORE])
        if (!fates.searches[BEFORE].is_kept[(*weight)->id])
            trace_old_weight(&fates, *weight);
    EACH (weight, added)
        if (!fates.searches[AFTER].is_kept[(*weight)->id])
            record(&fates, ADDED, (Values){0}, (Values){weight, 1});
}
