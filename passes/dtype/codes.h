/* How far quantized numbers reach once their scale is applied. */
#pragma once

#include "ir/ir.h"

/* The most that a DequantizeLinear, of either domain, multiplies its scale by. */
double largest_code(const Node *dequantizer);

/* Whether a value is the sums of a MatMulInteger or a ConvInteger as floats, which still lack their
 * scale. */
bool holds_unscaled_sums(const Value *value);
