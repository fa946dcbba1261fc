/* The operators of our library as those of ONNX Runtime, with the same weights. */
#include "passes/lower/lowerings.h"

#include "model/constant.h"
#include "model/panels.h"
#include "quant/quantize.h"
#include "quant/unpanel.h"
#include "weights/rearrange.h"

#include <inttypes.h>

static const char NOT_PANELS[] =
    "its weight is not a constant with the layout and the sizes that its attributes give";

/* The initializers that hold a weight's parts. */
typedef struct Parts {
    Value *at[FAMILY_SIZE];
} Parts;

/* An embedding and its head share them. NULL if the weight is not as the node says. */
static const Parts *emit_parts(Rewriter *rw, const WeightView *view, PanelForm form, Dtype dtype)
{
    static const char *const suffixes[FAMILY_SIZE] = {"codes", "scales", "zero_points"};
    const char *key =
        arena_printf(rw->arena, "parts of %u as %s %s %" PRId64 " %" PRId64 " %" PRId64 " %s",
                     view->data->id, dtype_name(dtype), form.format->name, form.n, form.k,
                     form.block_size, dtype_name(form.scale_dtype));
    Parts **known = (Parts **)map_name_slot(&rw->shared, key);
    if (*known)
        return *known;
    const Family *family = parts_of_panels(&rw->model->arena, constant_of(view->data), form, dtype);
    if (!family)
        return NULL;
    Parts *parts = *known = NEW(rw->arena, Parts, 1);
    for (int i = 0; i < family->count; i++)
        parts->at[i] = emit_weight_beside(
            view->data, arena_printf(rw->arena, "%s_%s", view->data->name, suffixes[i]),
            family->members[i]);
    if (runtime_bits(form.format) != form.format->bits)
        warn_user(rw, "%s weights are stored in %d bits without split-k", form.format->name,
                  runtime_bits(form.format));
    return parts;
}

static Value *emit_runtime_matmul(Rewriter *rw, Value *x, PanelForm form, Value *const *parts)
{
    if (form.format->kind == MXFP8)
        return emit(rw, OP_MatMulFp8, IN(x, parts[CODES], parts[SCALES]),
                    ATTRS(INT(block_size, form.block_size)));
    if (form.format->kind != AFFINE)
        return APPLY(MatMulFp4, x, parts[CODES], parts[SCALES],
                     emit_scalar(rw, F32, form.global_scale));
    Attrs attrs = ATTRS(INT(K, form.k), INT(N, form.n), INT(bits, runtime_bits(form.format)),
                        INT(block_size, form.block_size));
    if (attr_int(rw->root, "accuracy_level", 0))
        PUSH(rw->arena, &attrs, (Attr)INT(accuracy_level, attr_int(rw->root, "accuracy_level", 0)));
    return emit(rw, OP_MatMulNBits, IN(x, parts[CODES], parts[SCALES], parts[ZERO_POINTS]), attrs);
}

static const char *lower_matmul(Rewriter *rw, const WeightView *view, PanelForm form)
{
    Value *x = input(rw->root, 0);
    if (form.format->kind != AFFINE && form.format->bits == 4 && form.k % 2 != 0)
        return "the runtime's FP4 operator needs an even K";
    if (form.format->kind == AFFINE && !keeps_precision(x->type.dtype, form.scale_dtype))
        return "its scales do not fit the type of its activations";
    const Parts *parts = emit_parts(rw, view, form, x->type.dtype);
    if (!parts)
        return NOT_PANELS;
    Value *y = emit_runtime_matmul(rw, x, form, parts->at);
    replace(output(rw->root, 0), view->bias ? APPLY(Add, y, view->bias) : y);
    return NULL;
}

/* Releases of the runtime disagree on zero points that do not fill a row's last byte. */
static bool suits_block_lookup(PanelForm form)
{
    return form.format->kind == AFFINE && form.k % form.block_size == 0 &&
           form.k / form.block_size * runtime_bits(form.format) % 8 == 0;
}

static const char *lower_lookup(Rewriter *rw, const WeightView *view, PanelForm form)
{
    Value *indices = input(rw->root, 1), *rows;
    if (suits_block_lookup(form)) {
        /* bf16 scales serve f32 models, unless a Cast says otherwise. */
        const Node *cast = sole_reader(output(rw->root, 0));
        bool is_narrowed =
            cast && cast->op == OP_Cast && output(cast, 0)->type.dtype == form.scale_dtype;
        const Parts *parts = emit_parts(rw, view, form, is_narrowed ? form.scale_dtype : F32);
        if (!parts)
            return NOT_PANELS;
        int bits = runtime_bits(form.format);
        Value *codes =
            emit_reshape(rw, parts->at[CODES], DIMS(dim_of(form.n), dim_of(form.k * bits / 8)));
        rows = emit(rw, OP_GatherBlockQuantized,
                    IN(codes, indices, parts->at[SCALES], parts->at[ZERO_POINTS]),
                    ATTRS(INT(bits, bits), INT(block_size, form.block_size), INT(gather_axis, 0),
                          INT(quantize_axis, 1)));
    } else {
        const Tensor *table = tensor_from_panels(&rw->model->arena, constant_of(view->data), form);
        if (!table)
            return NOT_PANELS;
        warn_user(rw, "without split-k, the embedding table '%s' needs a copy in f32",
                  view->data->name);
        const char *name = arena_printf(rw->arena, "%s_table", view->data->name);
        rows = APPLY(Gather, emit_weight_beside(view->data, name, table), indices);
    }
    replace(output(rw->root, 0), emit_cast(rw, rows, F32));
    return NULL;
}

static const char *lower_router(Rewriter *rw, const WeightView *view)
{
    Arena *arena = &rw->model->arena;
    const Tensor *weight = tensor_from_terms(arena, constant_of(view->data), view->n, view->k);
    if (!weight)
        return NOT_PANELS;
    Value *y =
        APPLY(MatMul, emit_cast(rw, input(rw->root, 0), F32),
              emit_weight_beside(view->data, arena_printf(rw->arena, "%s_sum", view->data->name),
                                 tensor_matrix_transpose(arena, weight)));
    replace(output(rw->root, 0), view->bias ? APPLY(Add, y, view->bias) : y);
    return NULL;
}

const char *lower_own_operator(Rewriter *rw)
{
    WeightView view = view_weight(rw->root);
    PanelForm form;
    if (!constant_of(view.data) || !has_known_layout(rw->root))
        return NOT_PANELS;
    if (rw->root->op == OP_RouterMatMul)
        return lower_router(rw, &view);
    if (rw->settings->opted_in[CAN_SPLIT_K])
        warn_user(rw,
                  "%s cannot run the input's split-k operators in their type, so they become "
                  "the runtime's; start from the float model",
                  rw->settings->target.provider->name);
    if (!read_panel_form(&view, &form))
        return NOT_PANELS;
    return rw->root->op == OP_QuantizedGather ? lower_lookup(rw, &view, form)
                                              : lower_matmul(rw, &view, form);
}
