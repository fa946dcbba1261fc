/* A probe is one made-up call of a decoder: its sizes, where its padding is, and its position_ids.
 * Masks and RoPE have too many spellings to match by pattern, so they are recognised by what they
 * compute on probes.
 *
 * A slot is an index along the sequence axis of the KV cache, with the new tokens appended. Slots
 * count padding, and positions need not. With 3 past and 2 new tokens, padded on the left:
 *
 *     slot             0  1  2 | 3  4
 *     attention_mask   0  1  1 | 1  1
 *     position_ids             | 2  3
 */
#pragma once

#include "attention/decoder.h"

typedef struct Probe {
    int64_t sizes[ROLE_COUNT];
    /* If NULL, no slot is padding. */
    bool (*is_padding)(const struct Probe *probe, int64_t row, int64_t slot);
    /* A new token's element of position_ids. If NULL, that is its slot. */
    int64_t (*position)(const struct Probe *probe, int64_t row, int64_t slot);
} Probe;

typedef struct ProbeSizes {
    int64_t batch, new_tokens, past;
} ProbeSizes;

/* A probe without padding. Where the model fixes a size, it has that and not the wanted one. */
Probe make_probe(const Decoder *decoder, ProbeSizes wanted);

/* The number of slots in a row: total_sequence_length. */
static inline int64_t probe_total(const Probe *probe)
{
    return probe->sizes[ROLE_PAST] + probe->sizes[ROLE_SEQUENCE];
}

static inline bool probe_pads(const Probe *probe, int64_t row, int64_t slot)
{
    return probe->is_padding && probe->is_padding(probe, row, slot);
}

/* Where GroupQueryAttention, which only counts the mask, puts a row's first new token. */
int64_t counted_start(const Probe *probe, int64_t row);

/* The number of real tokens before a slot. */
int64_t tokens_before(const Probe *probe, int64_t row, int64_t slot);
