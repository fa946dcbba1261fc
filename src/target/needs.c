#include "target/needs.h"

#include "base/text.h"
#include "model/weight.h"
#include "shapes/infer.h"

enum { WIDEST_USUAL_HEAD = 256, LARGEST_USUAL_BLOCK = 128 };
enum { USUAL_HEAD_MULTIPLE = 8, LAYER_NORM_OPSET = 17 };
enum { SIZES_SEARCH_BUDGET = 32 };              /* nodes */
enum { CACHE_RANK = 4, CACHE_LENGTH_AXIS = 2 }; /* [batch, heads, length, head size] */
enum { ATTENTION_KEY_INPUT = 1, ATTENTION_VALUE_INPUT = 2, ATTENTION_SCORES_OUTPUT = 3 };

static void need_if(Needs *needs, bool condition, Capability capability)
{
    if (condition)
        needs->capabilities[needs->count++] = capability;
}

static Needs just(Capability capability, Dtype dtype)
{
    return (Needs){.dtype = dtype, .count = 1, .capabilities = {capability}};
}

static Dtype dtype_of(const Value *value)
{
    return value ? value->type.dtype : NO_DTYPE;
}

static Dtype input_dtype(const Node *node, int index)
{
    return dtype_of(input(node, index));
}

/* Whether a value is made from constants and sizes alone. `budget` bounds the search. */
static bool comes_from_sizes(const Value *value, int *budget)
{
    if (!value || constant_of(value))
        return true;
    const Node *node = value->producer;
    if (!node || has_subgraphs(node) || *budget == 0)
        return false;
    (*budget)--;
    for (int i = 0; !op_is(node->op, READS_SHAPE_ONLY) && i < node->input_count; i++)
        if (!comes_from_sizes(input(node, i), budget))
            return false;
    return true;
}

GqaForm gqa_form(const Node *gqa)
{
    const Value *past = input(gqa, GQA_PAST_KEY), *keys = input(gqa, GQA_KEY);
    const Value *result = output(gqa, 0);
    Dim size =
        result ? dim_div(last_dim(result), dim_of(attr_int(gqa, "num_heads", 0))) : dim_unknown();
    if (!dim_is_number(size) && past)
        size = last_dim(past);
    bool has_fixed_cache =
        past && past->type.rank == CACHE_RANK && dim_is_number(past->type.dims[CACHE_LENGTH_AXIS]);
    int budget = SIZES_SEARCH_BUDGET;
    return (GqaForm){
        .dtype = input_dtype(gqa, GQA_QUERY),
        .head_size = dim_is_number(size) ? size.constant : 0,
        .is_packed = !keys,
        .rotates = attr_int(gqa, "do_rotary", 0) != 0,
        .has_window = attr_int(gqa, "local_window_size", -1) > 0,
        .has_softcap = attr_float(gqa, "softcap", 0) != 0,
        .has_sinks = input(gqa, GQA_HEAD_SINK) != NULL,
        .has_norms = input(gqa, GQA_QUERY_NORM) != NULL,
        .has_fp8_cache = input_dtype(gqa, GQA_PAST_KEY) == F8E4M3,
        .cache_grows = past && !has_fixed_cache,
        .shares_cache = keys && keys->type.rank == 3 && dim_is(keys->type.dims[1], 0),
        .takes_padding = !comes_from_sizes(input(gqa, GQA_SEQLENS_K), &budget),
    };
}

Needs gqa_needs(GqaForm form)
{
    Needs needs = just(CAN_GQA, form.dtype);
    bool has_wide_heads = form.head_size > WIDEST_USUAL_HEAD;
    need_if(&needs, form.is_packed, CAN_GQA_PACKED);
    need_if(&needs, form.rotates, CAN_GQA_ROTARY);
    need_if(&needs, form.has_window, CAN_GQA_WINDOW);
    need_if(&needs, form.has_softcap, CAN_GQA_SOFTCAP);
    need_if(&needs, form.has_sinks, CAN_GQA_SINK);
    need_if(&needs, form.has_norms, CAN_GQA_NORMS);
    need_if(&needs, form.has_norms && form.is_packed, CAN_GQA_PACKED_NORMS);
    need_if(&needs, form.has_fp8_cache, CAN_FP8_CACHE);
    need_if(&needs, form.has_fp8_cache && has_wide_heads, CAN_FP8_WIDE_HEADS);
    need_if(&needs, has_wide_heads, CAN_GQA_WIDE_HEADS);
    need_if(&needs, form.cache_grows, CAN_GQA_GROWING_CACHE);
    need_if(&needs, form.shares_cache, CAN_GQA_SHARED_CACHE);
    need_if(&needs, form.takes_padding, CAN_GQA_PADDING);
    return needs;
}

NbitsForm nbits_form(const Node *nbits)
{
    WeightView weight = view_named_weight(nbits);
    NbitsForm form = {
        .dtype = input_dtype(nbits, 0),
        .k = weight.k,
        .block_size = weight.block_size,
        .rounds_activations = attr_int(nbits, "accuracy_level", 0) == INT8_ACTIVATIONS,
    };
    const Value *parameters[] = {weight.scales, weight.zero_points};
    for (size_t i = 0; i < COUNT(parameters); i++) {
        if (!parameters[i] || !constant_of(weight.data))
            continue;
        if (parameters[i]->graph != nbits->graph)
            form.has_outer_scales = true;
        if (!constant_of(parameters[i]))
            form.has_computed_scales = true;
    }
    return form;
}

Needs nbits_needs(NbitsForm form)
{
    Needs needs = just(CAN_MATMUL_NBITS, form.dtype);
    /* Whole blocks, and an even number of them: 4-bit zero points come two to a byte. */
    bool fills_rows =
        form.block_size > 0 && form.k % form.block_size == 0 && form.k / form.block_size % 2 == 0;
    need_if(&needs, !fills_rows, CAN_NBITS_PADDED_ROWS);
    need_if(&needs, form.block_size > LARGEST_USUAL_BLOCK, CAN_NBITS_LARGE_BLOCKS);
    need_if(&needs, form.rounds_activations, CAN_NBITS_ACCURACY);
    need_if(&needs, form.rounds_activations && form.has_outer_scales, CAN_NBITS_OUTER_SCALES);
    need_if(&needs, form.rounds_activations && form.has_computed_scales, CAN_NBITS_COMPUTED_SCALES);
    return needs;
}

Needs norm_needs(Op op, const Value *x)
{
    bool is_early = op == OP_SimplifiedLayerNormalization ||
                    model_opset(x->graph->model, "") < LAYER_NORM_OPSET;
    Needs needs = {.dtype = x->type.dtype};
    need_if(&needs, op == OP_LayerNormalization, CAN_LAYER_NORM);
    need_if(&needs, op == OP_RMSNormalization, CAN_RMS_NORM);
    need_if(&needs, op == OP_RMSNormalization && x->type.rank == 4, CAN_RMS_NORM_OF_HEADS);
    need_if(&needs, is_early, CAN_EARLY_NORMS);
    return needs;
}

Needs gelu_needs(Capability capability, bool uses_tanh, const Value *x)
{
    Needs needs = just(capability, x->type.dtype);
    Dim width = last_dim(x);
    need_if(&needs, uses_tanh && !(dim_is_number(width) && width.constant % 2 == 0),
            CAN_TANH_GELU_ODD_WIDTH);
    return needs;
}

/* The head size of an Attention's keys or values, or 0 if it is not known. */
static int64_t head_size_of(const Node *attention, int index)
{
    const Value *value = input(attention, index);
    Dim size = value ? last_dim(value) : dim_unknown();
    if (value && value->type.rank == 3)
        size = dim_div(size, dim_of(attr_int(attention, "kv_num_heads", 0)));
    return dim_is_number(size) ? size.constant : 0;
}

/* Only for rank 3 does a node give its head counts. */
static Needs attention_needs(const Node *node, Dtype dtype)
{
    Needs needs = just(CAN_ATTENTION, dtype);
    need_if(&needs,
            input(node, 0)->type.rank != 4 && !input(node, ATTENTION_PAST_KEY) &&
                attr_int(node, "q_num_heads", 0) != attr_int(node, "kv_num_heads", 0),
            CAN_ATTENTION_FLAT_GROUPS);
    need_if(&needs,
            output(node, ATTENTION_SCORES_OUTPUT) && !attr_int(node, "qk_matmul_output_mode", 0),
            CAN_ATTENTION_RAW_SCORES);
    int64_t key_size = head_size_of(node, ATTENTION_KEY_INPUT);
    int64_t value_size = head_size_of(node, ATTENTION_VALUE_INPUT);
    need_if(&needs,
            key_size % USUAL_HEAD_MULTIPLE != 0 || value_size % USUAL_HEAD_MULTIPLE != 0 ||
                (key_size && value_size && key_size != value_size),
            CAN_ATTENTION_ODD_HEADS);
    need_if(&needs,
            attr_int(node, "left_window_size", -1) >= 0 ||
                attr_int(node, "right_window_size", -1) >= 0,
            CAN_ATTENTION_WINDOW);
    return needs;
}

static Needs lookup_needs(const Node *node)
{
    WeightView table = view_named_weight(node);
    Needs needs = just(CAN_GATHER_QUANTIZED, dtype_of(table.scales));
    Dim blocks = table.scales ? last_dim(table.scales) : dim_unknown();
    int64_t per_byte = 8 / MAX(table.bits, 1);
    need_if(&needs,
            dtype_of(table.zero_points) == U8 && per_byte > 1 && dim_is_number(blocks) &&
                blocks.constant % per_byte != 0,
            CAN_GATHER_ODD_BLOCKS);
    return needs;
}

static Needs dequantizer_needs(const Node *node)
{
    WeightView weight = view_dequantizer(node);
    Dtype dtype = weight.code_dtype;
    Needs needs = {.dtype = dtype};
    bool is_listed = dtype == U4 || dtype == U8 || dtype == F8E4M3 || dtype == F4E2M1;
    need_if(&needs, weight.block_size != 0 && is_listed, CAN_DEQUANTIZE);
    return needs;
}

static Needs scatter_needs(const Node *node, Dtype dtype)
{
    Needs needs = {.dtype = dtype};
    bool reduces = dtype_is_float(dtype) && !equals(attr_string(node, "reduction", "none"), "none");
    need_if(&needs, reduces, CAN_SCATTER_REDUCE);
    need_if(&needs, reduces && named_op(node) == OP_ScatterND, CAN_SCATTER_ND_REDUCE);
    return needs;
}

static Needs other_needs(const Node *node, Dtype dtype)
{
    if (!equals(node->domain, MS_DOMAIN) || function_called_by(node))
        return (Needs){.dtype = dtype};
    if (equals(node->type, "QuantizeLinear") || equals(node->type, "DequantizeLinear"))
        return just(CAN_MS_QUANTIZERS, input_dtype(node, 1)); /* the scale's */
    return just(CAN_MS_OTHER, dtype_is_float(dtype) ? dtype : NO_DTYPE);
}

Needs moe_needs(MoeForm form, Capability of_operator)
{
    enum { FLOAT_MULTIPLE = 8, LEAST_WIDTH = 16, QUANTIZED_MULTIPLE = 64, LEAST_USUAL_BLOCK = 32 };
    const Activation gpt_oss = {.kind = ACTIVATION_SWIGLU, .alpha = 1.702F, .beta = 1, .limit = 7};
    ActivationKind kind = form.activation.kind;
    int64_t sizes = form.hidden_size | form.width, block = form.block_size;
    Needs needs = just(of_operator, form.dtype);
    need_if(&needs, kind == ACTIVATION_SWIGLU && !activations_equal(form.activation, gpt_oss),
            CAN_MOE_ANY_SWIGLU);
    need_if(&needs, kind == ACTIVATION_GEGLU, CAN_MOE_GEGLU);
    need_if(&needs, kind == ACTIVATION_RELU2, CAN_MOE_RELU2);
    if (!form.bits) {
        /* It cannot be lowered, and may yet fall back on the CPU. */
        need_if(&needs, !form.has_sparse_mixer, CAN_MOE_FLOAT);
        need_if(&needs, !form.has_sparse_mixer && form.has_other_layout, CAN_MOE_ANY_LAYOUT);
        need_if(&needs, sizes % FLOAT_MULTIPLE != 0 || (form.width && form.width < LEAST_WIDTH),
                CAN_MOE_ANY_SIZE);
        return needs;
    }
    need_if(&needs, form.is_mxfp4, CAN_QMOE_MXFP4);
    need_if(&needs, sizes % QUANTIZED_MULTIPLE != 0, CAN_QMOE_ANY_SIZE);
    need_if(&needs, block && block < LEAST_USUAL_BLOCK && form.is_integer, CAN_QMOE_SMALL_BLOCKS);
    need_if(&needs, form.has_zero_points, CAN_QMOE_ZERO_POINTS);
    need_if(&needs,
            form.has_zero_points && form.bits == 4 && block &&
                (form.hidden_size / block % 2 != 0 || form.width / block % 2 != 0),
            CAN_QMOE_ODD_BLOCKS);
    return needs;
}

static Needs existing_mha_needs(const Node *node, Dtype dtype)
{
    Needs needs = other_needs(node, dtype);
    need_if(&needs, !input(node, MHA_VALUE), CAN_MHA_PACKED);
    return needs;
}

static Needs existing_moe_needs(const Node *node)
{
    Needs needs = moe_needs(moe_form(node), CAN_MS_OTHER);
    need_if(&needs,
            view_named_weight(node).is_bit_packed && attr_int(node, "weights_prepacked", -1) == 0,
            CAN_QMOE_PLAIN_LAYOUT);
    return needs;
}

Needs node_needs(const Node *node)
{
    Dtype dtype = input_dtype(node, 0);
    Needs needs = {.dtype = dtype};
    Op op = input(node, 0) ? named_op(node) : OP_UNKNOWN;
    switch (op) {
    case OP_GroupQueryAttention: return gqa_needs(gqa_form(node));
    case OP_MatMulNBits: return nbits_needs(nbits_form(node));
    case OP_LayerNormalization:
    case OP_RMSNormalization:
    case OP_SimplifiedLayerNormalization: return norm_needs(op, input(node, 0));
    case OP_GatherBlockQuantized: return lookup_needs(node);
    case OP_SkipLayerNormalization:
    case OP_SkipSimplifiedLayerNormalization: return just(CAN_SKIP_NORM, dtype);
    case OP_Gelu:
        if (dtype == F64) /* the runtime expands it as lowering would */
            return needs;
        return gelu_needs(CAN_GELU, equals(attr_string(node, "approximate", "none"), "tanh"),
                          input(node, 0));
    case OP_FastGelu: return gelu_needs(CAN_MS_GELU, true, input(node, 0));
    case OP_BiasGelu:
    case OP_MsGelu:
    case OP_QuickGelu: return just(CAN_MS_GELU, dtype);
    case OP_Attention: return attention_needs(node, dtype);
    case OP_MultiHeadAttention: return existing_mha_needs(node, dtype);
    case OP_RotaryEmbedding: return just(CAN_ROTARY, dtype);
    case OP_TensorScatter:
        return just(CAN_TENSOR_SCATTER, dtype_is_float(dtype) ? dtype : NO_DTYPE);
    case OP_FusedMatMul: return just(CAN_FUSED_MATMUL, dtype);
    case OP_MatMulFp4: return just(CAN_MATMUL_FP4, dtype);
    case OP_MatMulFp8: return just(CAN_MATMUL_FP8, dtype);
    case OP_QuantizedGather: return just(CAN_SPLIT_K, NO_DTYPE);
    case OP_DecodeAttention: return just(CAN_DECODE_ATTENTION, dtype);
    case OP_FusedQuantizedMatMul:
    case OP_QuantizedMatMul: return just(CAN_SPLIT_K, dtype);
    case OP_MoE:
    case OP_QMoE: return existing_moe_needs(node);
    case OP_RouterMatMul: return just(CAN_ROUTER, dtype);
    case OP_MatMul:
    case OP_Gemm: need_if(&needs, dtype_is_float(dtype) && dtype != F64, CAN_MATMUL); return needs;
    case OP_ScatterElements:
    case OP_ScatterND: return scatter_needs(node, dtype);
    case OP_DequantizeLinear: return dequantizer_needs(node);
    default: return other_needs(node, dtype);
    }
}

bool target_has_all(const Target *target, Needs needs)
{
    for (int i = 0; i < needs.count; i++)
        if (!target_can(target, needs.capabilities[i], needs.dtype))
            return false;
    return true;
}

Capability capability_for(const Format *format)
{
    switch (format->kind) {
    case AFFINE: return CAN_MATMUL_NBITS;
    case MXFP8: return CAN_MATMUL_FP8;
    default: return CAN_MATMUL_FP4;
    }
}

/* The type in which DequantizeLinear would take a format's codes of 4 or 8 bits. */
static Dtype code_dtype_of(const Format *format)
{
    if (format->kind == AFFINE)
        return format->bits == 4 ? U4 : U8;
    return format->bits == 4 ? F4E2M1 : F8E4M3;
}

bool runs_format(const Target *target, const Format *format, Dtype dtype)
{
    if (format->bits != 4 && format->bits != 8)
        return false;
    return target_can(target, capability_for(format), dtype) ||
           target_can(target, CAN_DEQUANTIZE, code_dtype_of(format));
}

bool uses_own_operators(const Model *model)
{
    EACH_GRAPH (graph, model)
        EACH_NODE (node, graph)
            if (equals(node->domain, OWN_DOMAIN))
                return true;
    return false;
}
