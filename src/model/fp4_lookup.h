/* No operator of ONNX Runtime looks rows up in an FP4 table. They are decoded with standard ones,
 * from the same bytes that the FP4 MatMul reads:
 *
 *     values = Gather(code values, Cast(Gather(codes, indices)))
 *     scales = Gather(scale values, Cast(Gather(scale bytes, indices))) * global scale
 *     rows   = Reshape(Reshape(values, [..., blocks, 16]) * scales, [..., K]) */
#pragma once

#include "model/weight.h"

/* f32 [256, 2]: the two E2M1 numbers in each byte of codes. */
const Tensor *fp4_code_values(Arena *arena);
/* f32 [127, 1]: the E4M3 numbers that a scale can be. */
const Tensor *fp4_scale_values(Arena *arena);

/* For the Gather of the codes: sets `table`, and gives the rows. NULL for any other node. */
Value *view_fp4_lookup(const Node *node, WeightView *table);

/* Whether a node is one of the two Gathers that turn bytes into numbers. */
bool is_fp4_decoding(const Node *node);
