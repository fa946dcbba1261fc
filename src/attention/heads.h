/* Follows an attention's operand back through the nodes that split it into heads. Unlike a trace
 * (trace.h), this needs no probe, and so serves encoders and cross attention too. */
#pragma once

#include "ir/ir.h"

typedef enum HeadAxis { OF_BATCH, OF_HEADS, OF_TOKENS, OF_CHANNELS, HEAD_AXES } HeadAxis;

typedef struct HeadView {
    Value *value; /* of rank 4; or of rank 3, with the batch and the heads on its first axis */
    HeadAxis order[HEAD_AXES]; /* in memory */
    Dim sizes[HEAD_AXES];      /* by HeadAxis */
} HeadView;

/* `x` is [batch, heads, tokens, channels], or if `is_transposed` has the last two swapped. With
 * rank 3 it has `heads` heads for each row. */
HeadView view_heads(Value *x, int64_t heads, bool is_transposed);

/* The earliest that has the same elements. */
HeadView earliest_view(HeadView view);

bool has_order(HeadView view, const HeadAxis order[HEAD_AXES]);

typedef struct Scalings {
    Nodes nodes;
    double factor;
} Scalings;

/* Adds the multiplications by a constant that lie on that way, and that nothing but `reader` sees.
 */
void find_scalings(const Value *x, const Node *reader, Arena *arena, Scalings *scalings);
/* The operand of such a node that is not the constant. */
Value *scaled_operand(const Node *scaling);
