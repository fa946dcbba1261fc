/* Which slots a token sees on a probe, with all of an attention's masks taken together: those that
 * the graph computes, and the one that a fused operator's attributes imply. */
#pragma once

#include "attention/program.h"

enum {
    MOST_MASKS = 8,
    /* The longest prompt that is worth a probe, since its scores grow with the square. */
    LONGEST_PROMPT = 1024,
};

typedef enum Visibility {
    HIDDEN,
    VISIBLE,
    BIASED, /* something is added to the score that is neither 0 nor enough to hide it */
} Visibility;

/* One mask of the graph, with its value on the current probe. */
typedef struct CompiledMask {
    const MaskTerm *term;
    const Program *program;
    Array value;
    Array scores;              /* the shape that the value is broadcast to; no elements */
    int64_t strides[MAX_RANK]; /* that read the value in that shape */
} CompiledMask;

typedef struct Masks {
    const Decoder *decoder;
    int64_t heads;

    /* A fused operator's own mask: how many slots back and ahead a token sees; negative for all. */
    int64_t left_window, right_window;
    bool counts_past; /* whether that mask puts the first new token after the past, or at slot 0 */

    bool is_counted; /* each row's real tokens are stored first, as by GroupQueryAttention */
    int64_t slots;   /* the length of a static cache, or 0 */

    CompiledMask at[MOST_MASKS];
    size_t count;

    Probe probe;         /* of the last run_masks() */
    bool varies_by_head; /* on that probe; if not, head 0 stands for all */
} Masks;

/* Refuses a mask that only a prompt beyond LONGEST_PROMPT would show in full. The decoder must come
 * from visit_decoder(). */
MUST_CHECK bool compile_masks(const Decoder *decoder, const Attention *attention, int64_t heads,
                              Arena *arena, Masks *masks, Error *why);

/* Computes the masks on a probe. Call free_mask_values() after the last run. */
Outcome run_masks(Masks *masks, Probe probe);
void free_mask_values(Masks *masks);

/* How many keys a query has on the current probe. */
static inline int64_t key_count(const Masks *masks)
{
    return masks->slots ? masks->slots : probe_total(&masks->probe);
}

/* Fills in what one query sees, for each of those keys. `token` counts the new tokens. The
 * last run must have ended in EVALUATED. */
void find_visibility(const Masks *masks, int64_t row, int64_t head, int64_t token,
                     Visibility *by_slot);

/* Appends bytes that are the same only for masks that hide the same. */
void append_masks_key(Buffer *key, const Masks *masks);
