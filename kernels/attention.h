/* The arguments of one decode step of GroupQueryAttention, already checked. Each sequence has one
 * new token. Its query and key get RoPE, its key and value go into the KV cache, and it attends to
 * that. */
#pragma once

#include "abi/decode_attention.h"
#include "abi/dtype.h"

/* tests/support/cuda_kernels.py mirrors this struct, field by field. */
typedef struct AttentionStep {
    const void *qkv;          /* [batch][heads + 2 * kv_heads][head_size] */
    const int32_t *positions; /* [batch]: each new token's, which is also its slot */
    const void *cos, *sin;    /* [table_rows][rotary_size / 2] */
    void *keys, *values;      /* [batch][kv_heads][slots][head_size] */
    void *y;                  /* [batch][heads][head_size] */
    int batch, heads, kv_heads, head_size, slots;
    int rotary_size, table_rows; /* without RoPE the size is 0 */
    int window;                  /* the keys that a query sees, with its own; 0 for all */
    float scale, softcap;        /* 0 is no softcap */
    Dtype dtype;
    bool is_interleaved;
} AttentionStep;
