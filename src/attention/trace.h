/* Symbolic execution of a stretch of linear operators, to learn what it does to an activation
 * however it is spelt. The operators are run on one small probe with symbols for elements, so that
 * each element of the result comes out as a short sum of elements of the source.
 *
 * For a head of size 4, `x * cos + rotate_half(x) * sin` is two Slices, a Neg, a Concat, two Muls
 * and an Add. Its trace is
 *
 *     result[0] = cos[0] x[0] - sin[0] x[2]
 *     result[1] = cos[1] x[1] - sin[1] x[3]
 *     result[2] = cos[2] x[2] + sin[2] x[0]
 *     result[3] = cos[3] x[3] + sin[3] x[1]
 *
 * Reshapes and Transposes on the way change only the indices, and a RotaryEmbedding node gives sums
 * of the same kind. qkv_source.c reads RoPE off them. */
#pragma once

#include "attention/probe.h"
#include "eval/array.h"

enum {
    MOST_SUMMANDS = 2, /* what RoPE needs */
    MOST_FACTORS = 4, /* RoPE's cosines and sines, which each half of a head may slice for itself */
};

/* A tensor that activations are multiplied by, and that is no activation itself: `value`, or
 * Gather(value, rows) if `rows` is set. */
typedef struct Factor {
    Value *value, *rows;
} Factor;

static inline bool same_factor(Factor a, Factor b)
{
    return a.value == b.value && a.rows == b.rows;
}

typedef struct TracedFactor {
    Factor factor;
    int64_t element_count; /* on the probe */
} TracedFactor;

/* coefficient * factor[factor_index] * source[source_index], with flat indices. */
typedef struct Summand {
    double coefficient;
    const TracedFactor *factor; /* NULL for none */
    int32_t factor_index, source_index;
} Summand;

typedef struct LinearSum {
    int count;
    Summand summands[MOST_SUMMANDS];
} LinearSum;

/* Its summands point into it, so it must not be copied. */
typedef struct Trace {
    Probe probe;
    Array source; /* only a shape */
    Array result; /* its elements are indices into `sums`; see sum_at() */
    LinearSum *sums;
    size_t sum_count, sum_capacity;
    TracedFactor factors[MOST_FACTORS];
    int factor_count;
} Trace;

/* The values from which `value` follows by linear operators, without any other activation: itself,
 * then ever earlier ones. A Cast is linear unless it is to a type narrower than `precision`. */
Values find_linear_sources(const Decoder *decoder, Value *value, Dtype precision, Arena *arena);

/* `source` must be among the linear sources of `result`. Call trace_free() whatever the outcome. */
bool trace_between(const Decoder *decoder, Value *source, Value *result, Trace *trace);
void trace_free(Trace *trace);

/* The element of the result at a flat index. */
static inline const LinearSum *sum_at(const Trace *trace, int64_t index)
{
    return &trace->sums[trace->result.at[index].i];
}
