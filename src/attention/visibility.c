#include "attention/visibility.h"

#include <inttypes.h>
#include <stdlib.h>

/* Of one head on a probe. Only sizes that the model fixes give more. */
enum { MOST_SCORES = 1 << 28 };

enum { UNLIMITED = -1 };

bool compile_masks(const Decoder *decoder, const Attention *attention, int64_t heads, Arena *arena,
                   Masks *masks, Error *why)
{
    const Node *node = attention->node;
    bool is_causal = attr_int(node, "is_causal", 0);
    *masks = (Masks){
        .decoder = decoder,
        .heads = heads,
        .left_window = MIN(attr_int(node, "left_window_size", UNLIMITED), INT32_MAX),
        .right_window = is_causal ? 0 : attr_int(node, "right_window_size", UNLIMITED),
        .counts_past = attention->past_key != NULL,
    };
    if (attention->masks.count > MOST_MASKS)
        return fail(why, "the attention scores are masked more than %d times", MOST_MASKS);
    EACH (term, attention->masks) {
        Error cause;
        const Program *program = compile_program(decoder, term->mask, arena, &cause);
        if (!program)
            return fail(why, "the mask %s", cause.message);
        if (program->prompt_threshold > LONGEST_PROMPT)
            return fail(why,
                        "the mask may change in prompts of %" PRId64 " tokens, too long to check",
                        program->prompt_threshold);
        masks->at[masks->count++] = (CompiledMask){.term = term, .program = program};
    }
    return true;
}

void free_mask_values(Masks *masks)
{
    for (size_t i = 0; i < masks->count; i++)
        array_free(&masks->at[i].value);
}

/* False unless the mask broadcasts to scores whose last axis is the slots. */
static bool align_with_scores(CompiledMask *mask, const Probe *probe, int64_t heads, int64_t keys)
{
    Array *scores = &mask->scores;
    *scores = (Array){.dtype = F32,
                      .rank = 4,
                      .dims = {probe->sizes[ROLE_BATCH], heads, probe->sizes[ROLE_SEQUENCE], keys}};
    if (mask->term->scores && !array_of_shape(scores, &mask->term->scores->type, probe->sizes))
        return false;
    return scores->rank >= 2 && scores->dims[scores->rank - 1] == keys &&
           broadcast_strides(&mask->value, scores, mask->strides);
}

/* True if the scores are [batch, heads, new, total], and the mask is broadcast along the heads. */
static bool is_same_for_all_heads(const CompiledMask *mask, const Probe *probe)
{
    const Array *scores = &mask->scores;
    return scores->rank == 4 && scores->dims[0] == probe->sizes[ROLE_BATCH] &&
           scores->dims[2] == probe->sizes[ROLE_SEQUENCE] && mask->strides[1] == 0;
}

Outcome run_masks(Masks *masks, Probe probe)
{
    free_mask_values(masks);
    masks->probe = probe;
    masks->varies_by_head = false;
    double queries = (double)probe.sizes[ROLE_BATCH] * (double)MAX(probe.sizes[ROLE_SEQUENCE], 1);
    if (probe_total(&probe) > key_count(masks))
        return INVALID;
    if (queries * (double)key_count(masks) > MOST_SCORES)
        return TOO_LARGE;
    for (size_t i = 0; i < masks->count; i++) {
        CompiledMask *mask = &masks->at[i];
        Outcome outcome = run_program(mask->program, &probe, &mask->value);
        if (outcome != EVALUATED)
            return outcome;
        if (!align_with_scores(mask, &probe, masks->heads, key_count(masks)))
            return INVALID;
        if (!is_same_for_all_heads(mask, &probe))
            masks->varies_by_head = true;
    }
    return EVALUATED;
}

/* What a slot's visibility becomes under one more mask, whose element for it is `element`. */
static Visibility apply_mask(Visibility before, const MaskTerm *term, double element)
{
    bool hides = term_hides(term, element);
    if (term->use != MASK_ADDS)
        return hides ? HIDDEN : before;
    /* A bias is of any size, so adding a mask to it is not known to hide the slot. */
    if (hides)
        return before == BIASED ? BIASED : HIDDEN;
    if (element == 0)
        return before;
    /* A hidden score that is lowered stays hidden. One that is raised, or made NaN, may not. */
    return before == HIDDEN && element < 0 ? HIDDEN : BIASED;
}

void find_visibility(const Masks *masks, int64_t row, int64_t head, int64_t token,
                     Visibility *by_slot)
{
    const int64_t *sizes = masks->probe.sizes;
    int64_t total = key_count(masks);
    int64_t query_slot = masks->counts_past ? sizes[ROLE_PAST] + token : token;
    for (int64_t slot = 0; slot < total; slot++) {
        int64_t reach = slot < query_slot ? masks->left_window : masks->right_window;
        by_slot[slot] = reach < 0 || llabs(slot - query_slot) <= reach ? VISIBLE : HIDDEN;
    }

    int64_t first_score = ((row * masks->heads + head) * sizes[ROLE_SEQUENCE] + token) * total;
    for (size_t i = 0; i < masks->count; i++) {
        const CompiledMask *mask = &masks->at[i];
        int64_t first = strided_offset(&mask->scores, mask->strides, first_score);
        int64_t step = mask->strides[mask->scores.rank - 1];
        for (int64_t slot = 0; slot < total; slot++)
            by_slot[slot] = apply_mask(by_slot[slot], mask->term,
                                       array_real(&mask->value, first + slot * step));
    }
}

void append_masks_key(Buffer *key, const Masks *masks)
{
    APPEND(key, masks->heads);
    APPEND(key, masks->left_window);
    APPEND(key, masks->right_window);
    APPEND(key, masks->counts_past);
    APPEND(key, masks->is_counted);
    APPEND(key, masks->slots);
    for (size_t i = 0; i < masks->count; i++) {
        const MaskTerm *term = masks->at[i].term;
        int rank = term->scores ? term->scores->type.rank : 0;
        APPEND(key, term->use);
        APPEND(key, term->weight);
        APPEND(key, rank);
        for (int axis = 0; axis < rank; axis++)
            dim_append_key(key, term->scores->type.dims[axis]);
        program_append_key(key, masks->at[i].program);
    }
}
