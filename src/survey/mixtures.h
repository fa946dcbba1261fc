/* A model's mixtures of experts, fused or not. */
#pragma once

#include "ir/ir.h"

typedef struct MixtureOutline {
    const Node *fused; /* its MoE or QMoE, or NULL */
    int64_t experts;
    int64_t k; /* experts for each token, or negative if that is not known */
} MixtureOutline;
typedef VEC(MixtureOutline) MixtureOutlines;

MixtureOutlines outline_mixtures(const Model *model, Arena *arena);
