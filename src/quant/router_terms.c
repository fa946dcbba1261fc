#include "quant/router_terms.h"

#include "abi/half.h"
#include "abi/panel.h"

#include <stdlib.h>

/* The largest floats are cut off, where rounding would make them infinite. */
static uint16_t nearest_term(float value)
{
    uint16_t term = bf16_from_float(value);
    return isinf(bf16_to_float(term)) ? (uint16_t)(float_bits(value) >> 16) : term;
}

/* Each term is the nearest to what those before it leave over. */
static uint16_t term_of(float value, int64_t term)
{
    for (int64_t i = 0; i < term; i++)
        value = isfinite(value) ? value - bf16_to_float(nearest_term(value)) : 0;
    return nearest_term(value);
}

/* The box is of [term, N, K], where K is padded with zeros. */
static bool read_terms(const Tensor *tensor, const Box *box, char *out, Error *err)
{
    const Tensor *weight = tensor->context;
    int64_t width = MAX(MIN(box->extent[2], weight->dims[1] - box->start[2]), 0);
    Box part = {.rank = 2,
                .item = sizeof(float),
                .start = {box->start[1], box->start[2]},
                .extent = {box->extent[1], width}};
    float *in = reallocate(NULL, box_make_dense(&part) + 1, 1);
    bool ok = !width || tensor_read(weight, &part, in, err);
    for (int64_t term = 0; ok && term < box->extent[0]; term++) {
        for (int64_t row = 0; row < box->extent[1]; row++) {
            char *to = out + (size_t)term * box->stride[0] + (size_t)row * box->stride[1];
            for (int64_t i = 0; i < box->extent[2]; i++) {
                uint16_t bits = i < width ? term_of(in[row * width + i], box->start[0] + term) : 0;
                memcpy(to + (size_t)i * sizeof bits, &bits, sizeof bits);
            }
        }
    }
    free(in);
    return ok;
}

const Tensor *tensor_terms(Arena *arena, const Tensor *weight)
{
    return tensor_computed(arena, BF16, 3,
                           (int64_t[]){ROUTER_TERMS, weight->dims[0], term_pitch(weight->dims[1])},
                           read_terms, weight);
}
