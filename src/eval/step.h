/* What evaluate() hands to the files that implement its operators. Their functions are false for
 * operands that are invalid, or on which runtimes differ. */
#pragma once

#include "eval/array.h"
#include "shapes/call.h"

typedef struct Step {
    Call call;
    const Array *const *in; /* NULL where omitted */
    int result;             /* which of the node's outputs is wanted */
    Array *out;             /* with its shape set and its elements allocated */
} Step;

/* NULL if the operand is omitted, or the node has fewer. */
static inline const Array *optional_operand(const Step *step, int index)
{
    return index < step->call.node->input_count ? step->in[index] : NULL;
}
