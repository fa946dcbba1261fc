/* Float weights are gathered from their stack, as exporters do. Quantized ones keep their values,
 * in the runtime's MatMuls for them. */
#include "passes/lower/expert_weights.h"

#include "abi/panel.h"
#include "engine/dispatch.h"
#include "model/experts.h"
#include "shapes/infer.h"
#include "weights/convert.h"
#include "weights/rearrange.h"

#include <math.h>

enum { LEAST_BLOCK = 16, REPEATED_BLOCK = 128, MX_BLOCK = 32 };

static const char *const MISFIT = "its scales or zero points do not fit its weights";

static bool is_constant_of(const Value *value, int64_t count)
{
    return constant_of(value) && value->type.rank >= 2 && tensor_has_axes(value->tensor) &&
           tensor_count(value->tensor) == count;
}

/* Where CUDA could not take the weights, they cannot be in its layout. */
static bool may_be_prepacked(const WeightView *view, Dtype dtype)
{
    enum { CUDA_MULTIPLE = 64 };
    return view->is_prepacked || (leaves_layout_open(view->node) && dtype != F32 &&
                                  (view->n | view->k) % CUDA_MULTIPLE == 0);
}

static const char *read_integers(ExpertLayer *layer, Dtype dtype)
{
    const WeightView *view = &layer->view;
    if (may_be_prepacked(view, dtype))
        return "its weights may be prepacked for CUDA; if they are not, it needs "
               "weights_prepacked=0";
    if (view->code_dtype == NO_DTYPE)
        return "its weights have neither 4 nor 8 bits";
    /* One scale for a row is repeated for each block. */
    bool has_blocks = view->block_size > 0;
    layer->block_size = has_blocks ? view->block_size : MIN(view->k & -view->k, REPEATED_BLOCK);
    if (layer->block_size < LEAST_BLOCK || layer->block_size & (layer->block_size - 1) ||
        view->k % layer->block_size || (view->zero_points && !has_blocks))
        return "MatMulNBits has no such blocks";
    int64_t rows = view->stack_size * view->n, blocks = has_blocks ? view->k / view->block_size : 1;
    return is_constant_of(view->scales, rows * blocks) &&
                   is_convertible(view->scales->type.dtype) &&
                   dim_is(view->scales->type.dims[0], view->stack_size) &&
                   (!view->zero_points ||
                    (is_constant_of(view->zero_points, rows * divide_up(blocks * view->bits, 8)) &&
                     view->zero_points->type.dtype == U8 &&
                     dim_is(view->zero_points->type.dims[0], view->stack_size)))
               ? NULL
               : MISFIT;
}

static bool read_global_scale(Rewriter *rw, ExpertLayer *layer)
{
    const Tensor *tensor = constant_of(layer->view.global_scale);
    int64_t count = layer->view.stack_size;
    float *scales = NEW(rw->arena, float, (size_t)count);
    bool is_one = tensor && tensor->dtype == F32 && tensor_count(tensor) == count &&
                  succeeds(rw, tensor_load(tensor, scales, rw->err));
    for (int64_t i = 1; is_one && i < count; i++)
        is_one = scales[i] == scales[0];
    layer->global_scale = scales[0];
    return is_one;
}

static const char *read_mxfp4(Rewriter *rw, ExpertLayer *layer)
{
    const WeightView *view = &layer->view;
    const Dim dims[] = {dim_of(view->stack_size), dim_of(view->n), dim_of(view->k / MX_BLOCK)};
    bool fits = false;
    layer->fp4 =
        (Fp4Experts){.codes = constant_of(view->data), .scales = constant_of(view->scales)};
    if (view->is_prepacked || !layer->fp4.scales || layer->fp4.scales->dtype != F8E8M0 ||
        view->k % MX_BLOCK || !has_shape(view->scales, 3, dims))
        return MISFIT;
    if (!read_global_scale(rw, layer) ||
        !succeeds(rw, fit_fp4_scales(&layer->fp4, &fits, rw->err)) || !fits)
        return "its scales differ more widely than those of the FP4 MatMul can";
    return NULL;
}

const char *read_expert_layer(Rewriter *rw, int index, const int64_t sizes[3], ExpertLayer *layer)
{
    *layer = (ExpertLayer){.view = view_weight_at(rw->root, index)};
    const WeightView *view = &layer->view;
    MoeForm form = moe_form(rw->root);
    if (!view->has_sizes || view->stack_rank != 1 || view->stack_size != sizes[0] ||
        view->n != sizes[1] || view->k != sizes[2] || !view->n || !view->k)
        return "its weights are not stacks of [outputs, inputs] that fit its input";
    if (!view->is_quantized)
        return NULL;
    if (!constant_of(view->data) || view->data->type.dtype != U8 ||
        !(view->is_bit_packed || form.is_mxfp4))
        return "its weights are not constant integers or mxfp4";
    return view->is_bit_packed ? read_integers(layer, form.dtype) : read_mxfp4(rw, layer);
}

/* Some experts' part of a stack, with another shape. */
static Value *emit_experts_slice(Rewriter *rw, const Value *stack, const Tensor *tensor,
                                 int64_t first, int64_t count, Int64s dims)
{
    Arena *arena = &rw->model->arena;
    if (!stack)
        return NULL;
    tensor = tensor_view(arena, tensor_rows(arena, tensor, first, count), tensor->dtype,
                         (int)dims.count, dims.at);
    return emit_slice_of_stack(stack, first, tensor);
}

static const Tensor *scales_by_block(Arena *arena, const ExpertLayer *layer, Dtype dtype)
{
    const WeightView *view = &layer->view;
    const Tensor *scales = constant_of(view->scales);
    int64_t blocks = view->k / layer->block_size;
    if (view->block_size <= 0) {
        scales =
            tensor_view(arena, scales, scales->dtype, 3, (int64_t[]){view->stack_size, view->n, 1});
        scales = tensor_select(arena, scales, 2, NEW(arena, int64_t, (size_t)blocks), blocks);
    }
    return scales->dtype == dtype ? scales
                                  : tensor_convert(arena, scales, dtype, view->scales->name);
}

static Value *emit_integer_product(Rewriter *rw, Value *rows, int64_t first, int64_t count,
                                   const void *context)
{
    const ExpertLayer *layer = context;
    const WeightView *view = &layer->view;
    int64_t n = count * view->n, block = layer->block_size, blocks = view->k / block;
    const Tensor *all_scales = scales_by_block(&rw->model->arena, layer, rows->type.dtype);
    Value *codes = emit_experts_slice(rw, view->data, constant_of(view->data), first, count,
                                      INTS(n, blocks, block * view->bits / 8));
    Value *scales = emit_experts_slice(rw, view->scales, all_scales, first, count, INTS(n, blocks));
    Value *zero_points =
        emit_experts_slice(rw, view->zero_points, constant_of(view->zero_points), first, count,
                           INTS(n, divide_up(blocks * view->bits, 8)));
    Attrs attrs = ATTRS(INT(K, view->k), INT(N, n), INT(bits, view->bits), INT(block_size, block));
    if (moe_form(view->node).rounds_activations &&
        target_can(&rw->settings->target, CAN_NBITS_INT8, rows->type.dtype))
        PUSH(rw->arena, &attrs, (Attr)INT(accuracy_level, INT8_ACTIVATIONS));
    return emit(rw, OP_MatMulNBits, IN(rows, codes, scales, zero_points), attrs);
}

static Value *emit_fp4_product(Rewriter *rw, Value *rows, int64_t first, int64_t count,
                               const void *context)
{
    const ExpertLayer *layer = context;
    const Family *parts = fp4_for_matmul(&rw->model->arena, layer->fp4, first, count);
    Value *codes = emit_slice_of_stack(layer->view.data, first, parts->members[CODES]);
    Value *scales = emit_slice_of_stack(layer->view.scales, first, parts->members[SCALES]);
    Value *factor = emit_scalar(rw, F32, ldexp(layer->global_scale, layer->fp4.exponent));
    return APPLY(MatMulFp4, rows, codes, scales, factor);
}

static Value *emit_product(Rewriter *rw, const ExpertLayer *layer, Value *rows, Value *ids)
{
    const WeightView *view = &layer->view;
    if (view->is_quantized) {
        Dispatch dispatch = {.experts = view->stack_size,
                             .outputs = view->n,
                             .emit_product =
                                 view->is_bit_packed ? emit_integer_product : emit_fp4_product,
                             .context = layer};
        return emit_dispatch(rw, dispatch, rows, ids);
    }
    Value *weights = APPLY(Gather, view->data, ids);
    Value *columns = emit_on_axes(rw, OP_Unsqueeze, rows, INTS(2), NO_ATTRS);
    return emit_on_axes(rw, OP_Squeeze, APPLY(MatMul, weights, columns), INTS(2), NO_ATTRS);
}

Value *emit_expert_layer(Rewriter *rw, const ExpertLayer *layer, Value *rows, Value *ids)
{
    Value *y = emit_product(rw, layer, rows, ids);
    return layer->view.bias ? APPLY(Add, y, APPLY(Gather, layer->view.bias, ids)) : y;
}
