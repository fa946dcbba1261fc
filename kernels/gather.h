/* The arguments of one call of QuantizedGather:
 *
 *     y[count, K] = weight[N, K] at indices[count]
 *
 * A negative index counts from the end. */
#pragma once

#include "abi/panel_element.h"

typedef struct Gather {
    PanelTable table;
    const int64_t *indices;
    float *y;
    int64_t count, n, k;
} Gather;

ANYWHERE bool is_in_table(const Gather *gather, int64_t index)
{
    return index >= -gather->n && index < gather->n;
}

/* Of y. An index outside the table gives zeros, as in ONNX Runtime's Gather on CUDA. */
ANYWHERE float gathered_element(const Gather *gather, int64_t at)
{
    int64_t index = gather->indices[at / gather->k];
    if (!is_in_table(gather, index))
        return 0;
    return panel_element(&gather->table, index < 0 ? index + gather->n : index, at % gather->k);
}
