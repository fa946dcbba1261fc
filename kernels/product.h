/* One call of an operator, after its checks: y[m, n] = x[m, k] @ weight^T * factor + bias. */
#pragma once

#include "abi/dtype.h"
#include "abi/panel.h"

typedef struct Product {
    const Format *format; /* NULL for a router, whose bias and result are f32 */
    const void *x, *weight, *bias;
    void *y;
    int m, n, k; /* from 1 to LARGEST_SIZE */
    int block;
    float factor;
    Dtype dtype, scale_dtype; /* of x, and of an integer format's scales */
    bool is_weight_constant;
} Product;

static inline StripLayout strips_of(const Product *product)
{
    return strip_layout(product->format, product->block, product->scale_dtype == F32 ? 4 : 2);
}
