/* What a stretch of linear operators does to an activation, however it is spelt. The operators are
 * run on probe sizes with symbols for elements, so that each element of the result comes out as a
 * short sum of elements of the source. */
#pragma once

#include "attention/decoder.h"
#include "eval/array.h"

/* A multiplier that is no activation: `value`, or its rows at `rows` if that is set. */
typedef struct Factor {
    Value *value, *rows;
} Factor;

/* coefficient * factors[factor - 1][factor_index] * source[index]; no factor if `factor` is 0 */
typedef struct Summand {
    double coefficient;
    int32_t index, factor_index;
    int factor;
} Summand;

typedef struct LinearSum {
    int count;
    Summand summands[2];
} LinearSum;

typedef struct Trace {
    Array source, result; /* shapes; the result's elements index `forms` */
    LinearSum *forms;
    size_t form_count, form_capacity;
    Factor factors[4];
    int64_t factor_counts[4]; /* of their elements */
    int factor_count;
    int64_t sizes[ROLE_COUNT];
} Trace;

/* The values through which all of `value` flows by linear operators: itself, then earlier ones.
 * Casts count as linear unless they are to a type narrower than `precision`. */
Values find_linear_sources(const Decoder *decoder, Value *value, Dtype precision, Arena *arena);

/* `source` must be a cut of `result`. Call trace_free() whatever the outcome. */
bool trace_between(const Decoder *decoder, Value *source, Value *result, Trace *trace);
void trace_free(Trace *trace);

static inline const LinearSum *sum_at(const Trace *trace, int64_t index)
{
    return &trace->forms[trace->result.at[index].i];
}
