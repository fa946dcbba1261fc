/* The passes, and the order in which they run. */
#pragma once

#include "engine/pipeline.h"

Stages pipeline(void);
const Pass *find_pass(const char *name);
/* In the order of their first stages. */
Strings pass_names(Arena *arena, bool features_only);

PassFunction clean_up, unflatten_gemms, fuse_layer_norms, fuse_rms_norms, fuse_gelus, fuse_silus,
    fuse_attention, move_padding, fuse_skip_norms, retry_skip_norms, fuse_qk_norms, pack_qkv,
    transpose_matmuls, transpose_folded_matmuls, fold_initializers, share_weights, expose_weights,
    prepare_dtype, convert_dtype, keep_inputs_read, mark_excluded_weights, quantize_weights,
    fix_cache_length, quantize_cache, keep_last_token, take_quantized_products, respell_routers,
    take_routers, prepare_lowering, lower, declare_attention_values;
