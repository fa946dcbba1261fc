/* The part of a decoder that computes one value from sizes, the mask and the positions, compiled
 * so that it can be run on probes. A program holds copies of its operators and no link into the
 * graph, so later edits do not reach it. It may run on several threads at once. */
#pragma once

#include "attention/decoder.h"
#include "base/buffer.h"
#include "eval/array.h"

/* One call of the model. Token slots run from 0 to past + sequence. */
typedef struct Probe {
    int64_t sizes[ROLE_COUNT];
    /* Optional. Otherwise no slot is padding, and a token's position is its slot. */
    bool (*is_padding)(const struct Probe *probe, int64_t row, int64_t slot);
    int64_t (*position)(const struct Probe *probe, int64_t row, int64_t slot);
} Probe;

static inline int64_t probe_total(const Probe *probe)
{
    return probe->sizes[ROLE_PAST] + probe->sizes[ROLE_SEQUENCE];
}

static inline bool probe_pads(const Probe *probe, int64_t row, int64_t slot)
{
    return probe->is_padding && probe->is_padding(probe, row, slot);
}

/* The number of real tokens before a slot. */
int64_t tokens_before(const Probe *probe, int64_t row, int64_t slot);

typedef struct Program {
    VEC(struct Instruction) instructions; /* each gives one array; the last is the result */
    VEC(int64_t) landmarks; /* sizes of its constants, at which its behaviour might change */
    int64_t largest_table;  /* the longest axis of a stored tensor that it reads, or 0 */
    /* The largest constant that decides something together with the batch or the new tokens alone,
     * so that no long past gets beyond it. */
    int64_t prompt_landmark;
    bool reads_mask, reads_positions;
} Program;

/* The model must be typed by assume_calling_convention(). On failure the message continues a
 * sentence about the value: "depends on input 'x'". */
const Program *compile_program(const Decoder *decoder, Value *value, Arena *arena, Error *why);

/* Appends bytes that are the same only for programs that compute the same. */
void program_append_key(Buffer *key, const Program *program);

Outcome run_program(const Program *program, const Probe *probe, Array *result);
