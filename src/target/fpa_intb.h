/* CUDA's fpA_intB kernels for MatMulNBits. One session entry turns them on for the whole model. */
#pragma once

#include "ir/ir.h"

#define FPA_INTB_ENTRY "ep.cuda.fpa_intb_gemm"

typedef struct FpaIntb {
    Dtype dtype;         /* of the nodes that they would speed up; NO_DTYPE if there are none */
    const Node *spoiler; /* a node that they would take and get wrong, or NULL */
} FpaIntb;

FpaIntb fpa_intb_for(const Model *model);
