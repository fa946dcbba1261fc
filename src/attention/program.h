/* A Program is the backward slice of one value, such as a mask or RoPE's cosines, compiled so that
 * it can be run on probes. The value may depend on constants, on the sizes of the call, on
 * attention_mask and on position_ids, but on no activation.
 *
 * The slice stops wherever shape inference knows a value's elements, so it needs neither the
 * tokens nor the KV cache whose shapes the graph reads. For example,
 *
 *     Range(Shape(past_key)[2], Shape(attention_mask)[1], 1)
 *
 * becomes
 *
 *     0: LOAD_SIZES  past
 *     1: LOAD_SIZES  past + new
 *     2: LOAD_SIZES  1
 *     3: RUN_NODE    Range(0, 1, 2)
 *
 * A program holds copies of its operators and no link into the graph, so later edits do not reach
 * it. It may run on several threads at once. */
#pragma once

#include "attention/probe.h"
#include "base/buffer.h"
#include "eval/array.h"

typedef VEC(int64_t) Thresholds;

typedef struct Program {
    VEC(struct Instruction) instructions; /* each gives one array; the last is the result */
    /* The lengths at which its behaviour might change, and around which it should be probed: its
     * constants, such as the 4096 of `distance < 4096`, and the axes of its tables. */
    Thresholds thresholds;
    Thresholds acting_thresholds; /* those that reach a comparison, a division or a Slice */
    /* The largest threshold that is compared with the batch size or the number of new tokens
     * alone. A long past does not cross it; only a large batch or a long prompt does. */
    int64_t prompt_threshold;
    int64_t longest_table; /* the longest axis of a table that it reads, or 0 */
    bool reads_mask, reads_positions;
} Program;

/* The decoder must come from visit_decoder(). On failure the message continues a
 * sentence about the value: "depends on input 'x'". */
const Program *compile_program(const Decoder *decoder, Value *value, Arena *arena, Error *why);

bool has_threshold(Thresholds thresholds, int64_t threshold);

/* A length within which its thresholds show, even where they add up or multiply, as a window does
 * with sink tokens, or blocks with their neighbours. 0 if none acts. */
int64_t program_reach(const Program *program);

/* Appends bytes that are the same only for programs that compute the same. */
void program_append_key(Buffer *key, const Program *program);

/* Call array_free() on `result` whatever the outcome. */
Outcome run_program(const Program *program, const Probe *probe, Array *result);

/* Where a program gets a token's position from. */
typedef enum PositionOrigin {
    FROM_SLOTS,     /* the sizes alone, so padding is counted */
    FROM_MASK,      /* attention_mask, as by its CumSum, so padding is not counted */
    FROM_POSITIONS, /* position_ids */
} PositionOrigin;

PositionOrigin position_origin(const Program *program);
