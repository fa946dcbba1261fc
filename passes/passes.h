/* The passes, and the order in which they run. */
#pragma once

#include "engine/pipeline.h"

Stages pipeline(void);
const Pass *find_pass(const char *name);
/* In the order of their first stages. */
Strings pass_names(Arena *arena, bool features_only);

PassFunction clean_up, unflatten_gemms, fuse_layer_norms, fuse_rms_norms, fuse_gelus, fuse_silus,
    fuse_gqa, support_left_padding, fuse_skip_norms, retry_skip_norms, fuse_qk_norms, pack_qkv,
    transpose_matmuls, transpose_folded_matmuls, fold_initializers, share_weights, expose_weights,
    prepare_dtype, convert_dtype, keep_inputs_read, mark_excluded_weights, quantize_weights,
    make_cache_static, quantize_kv_cache, keep_last_token_logits, use_split_k, respell_routers,
    use_bf16x3_router, prepare_lowering, lower, declare_gqa_value_ranks;
