/* The passes. pipeline.c says in which order they run, and why. */
#pragma once

#include "engine/pipeline.h"

Stages pipeline(void);
const Pass *find_pass(const char *name);
/* In the order of their first stages. */
Strings pass_names(Arena *arena, bool features_only);
/* Runs clean-up in memory. The analyses see more of a graph without no-ops and repeats. */
MUST_CHECK bool tidy_model(Model *model, Error *err);

/* clean_up/ */
PassFunction clean_up;

/* inline/: local functions, and a merged decoder's If */
PassFunction inline_functions, reduce_merged_decoder, expose_first_past, ignore_first_past;

/* dtype/ */
PassFunction prepare_dtype, convert_dtype;

/* fuse/: a few neighbouring nodes become one */
PassFunction unflatten_gemms, fuse_layer_norms, fuse_rms_norms, fuse_gelus, fuse_silus,
    fuse_skip_norms;

/* attention/: GroupQueryAttention and MultiHeadAttention, and what they absorb */
PassFunction fuse_gqa, fuse_mha, support_left_padding, declare_gqa_value_ranks, fuse_qk_norms,
    pack_qkv, tabulate_biases;

/* moe/: mixtures of experts */
PassFunction fuse_mixtures, unstack_quantized_experts;
/* Gives each expert MatMuls of its own, as the CPU would run them. */
MUST_CHECK bool unstack_experts(Model *model, Error *err);

/* hybrid/: the recurrent layers of hybrid models */
PassFunction fuse_causal_convolutions, fuse_linear_attentions, fuse_gated_norms;

/* deploy/: features that change the model's inputs and outputs */
PassFunction fit_gqa_to_static_cache, make_cache_static, quantize_kv_cache, keep_last_token_logits;

/* guard/: the result refuses the calls that it would get wrong */
PassFunction add_guard;

/* quantize/ */
PassFunction assign_encodings, quantize_weights, advise_on_kernels;

/* own_ops/: the operators of librewrite_ops */
PassFunction use_split_k, respell_routers, use_bf16x3_router, fuse_matmul_kernels,
    fuse_attention_kernels;
#define KERNEL_FUSION_NAME "kernel-fusion"
/* Sets *count to how many of that pass's fusions it undoes. */
MUST_CHECK bool unfuse_kernels(Model *model, size_t *count, Error *err);

/* lower/: what the target lacks is spelt out in what it has */
PassFunction mark_plain_experts, prepare_lowering, lower_quantized_moes, lower, keep_inputs_read;
/* Lowers each MoE that is to be quantized and cannot become a QMoE, or else every MoE and QMoE. One
 * that cannot be lowered stays. */
void lower_moes(Rewriter *rw, bool lowers_all);

/* layout/: how weights are stored */
PassFunction transpose_matmuls, share_weights, fold_initializers;
