/* What each MatMul of a transformer is for, going by where it stands in the graph. */
#pragma once

#include "attention/decoder.h"

typedef enum MatMulRole {
    NO_MATMUL_ROLE,
    /* These three are bits, as one MatMul may compute several. */
    FOR_QUERIES = 1 << 0,
    FOR_KEYS = 1 << 1,
    FOR_VALUES = 1 << 2,
    FOR_QKV = FOR_QUERIES | FOR_KEYS | FOR_VALUES,
    ATTENTION_OUTPUT,
    MLP_GATE,
    MLP_UP,
    MLP_DOWN,
    MOE_ROUTER,
    LM_HEAD, /* or a classifier */
} MatMulRole;

/* By node id. It means something only for nodes that multiply by a weight. */
const MatMulRole *find_matmul_roles(const Model *model, const Decoder *decoder, Arena *arena);

static inline bool is_attention_role(MatMulRole role)
{
    return role != NO_MATMUL_ROLE && role <= ATTENTION_OUTPUT;
}

/* "query projection"; NULL for no role. */
const char *matmul_role_name(MatMulRole role);
