/* The table at the end of this file has a row for each change of an operator that a node must be
 * rewritten for. An opset that only adds types, or attributes and inputs whose default is the old
 * behaviour, needs no row. Where ONNX left the old behaviour open, ONNX Runtime's is kept. Rows go
 * by the operator's name and not by its Op, since opaque nodes must be upgraded too. */
#include "engine/upgrades.h"

#include "base/text.h"
#include "engine/build.h"
#include "shapes/infer.h"

#include <float.h>

/* Changes rw->root from the opset before that of its row. New nodes are in their final form.
 * Returns NULL, or why it cannot. */
typedef const char *Upgrade(Rewriter *rw);

static const char UNTYPED[] = "its element type is not known";
static const char REMOVED[] = "it was experimental, and is gone from opset 10";

enum { OPSET_WITH_OPTIONAL_ROI = 13, OPSET_WITH_ALLOWZERO = 14 };

static Dtype data_type(const Node *node)
{
    return input(node, 0)->type.dtype;
}

static void rename_operator(Node *node, const char *type)
{
    node->type = type;
    node->op = op_named(node->domain, type);
}

static Value *emit_floats(Rewriter *rw, const float *floats, size_t count)
{
    Arena *arena = &rw->model->arena;
    const Tensor *tensor = tensor_in_memory(arena, F32, 1, &(int64_t){(int64_t)count},
                                            arena_copy(arena, floats, count, sizeof *floats));
    return emit_weight(rw, "floats", tensor);
}

/* A copy of rw->root with only its first output, before it. */
static Node *emit_copy(Rewriter *rw)
{
    const Node *node = rw->root;
    Node *copy = add_node(node->graph, rw->root, node->op, node->input_count, 1);
    copy->type = node->type;
    copy->origin = node->origin;
    copy->name = fresh_name(rw->model, *node->name ? node->name : node->type);
    for (int i = 0; i < node->input_count; i++)
        set_input(copy, i, input(node, i));
    EACH (attr, node->attrs)
        set_attr(copy, *attr);
    const char *name = fresh_name(rw->model, arena_printf(rw->arena, "%s_out", copy->name));
    set_output(copy, 0, add_value(node->graph, name));
    return copy;
}

/* op(x)  =>  Reshape(op(Flatten(x, axis)), Shape(x)), where the new op becomes rw->root. */
static void run_on_matrix(Rewriter *rw, int64_t axis)
{
    Value *x = input(rw->root, 0), *matrix = emit(rw, OP_Flatten, IN(x), ATTRS(INT(axis, axis)));
    Node *copy = emit_copy(rw);
    set_input(copy, 0, matrix);
    output(copy, 0)->type = matrix->type;
    Attrs attrs = opset_of(rw) >= OPSET_WITH_ALLOWZERO ? ATTRS(INT(allowzero, 1)) : NO_ATTRS;
    replace(output(rw->root, 0), emit(rw, OP_Reshape, IN(output(copy, 0), APPLY(Shape, x)), attrs));
    rw->root = copy;
}

/* Attributes that became inputs. */

static void move_ints(Rewriter *rw, const char *name, int index)
{
    const Attr *attr = find_attr(rw->root, name, ATTR_INTS);
    if (attr)
        set_input(rw->root, index,
                  emit_ints(rw, (Int64s){.at = (int64_t *)attr->ints, .count = attr->count}));
    remove_attr(rw->root, name);
}

static void move_float(Rewriter *rw, const char *name, int index, Dtype dtype)
{
    const Attr *attr = find_attr(rw->root, name, ATTR_FLOAT);
    if (attr)
        set_input(rw->root, index, emit_scalar(rw, dtype, attr->f));
    remove_attr(rw->root, name);
}

static const char *move_axes(Rewriter *rw)
{
    move_ints(rw, "axes", 1);
    return NULL;
}

/* As an attribute, an empty list stood for all axes. */
static const char *move_optional_axes(Rewriter *rw)
{
    const Attr *axes = find_attr(rw->root, "axes", ATTR_INTS);
    if (axes && !axes->count)
        remove_attr(rw->root, "axes");
    return move_axes(rw);
}

static const char *move_split_sizes(Rewriter *rw)
{
    move_ints(rw, "split", 1);
    return NULL;
}

static const char *move_slice_bounds(Rewriter *rw)
{
    move_ints(rw, "starts", 1);
    move_ints(rw, "ends", 2);
    move_ints(rw, "axes", 3);
    return NULL;
}

static const char *move_k(Rewriter *rw)
{
    set_input(rw->root, 1, emit_ints(rw, INTS(attr_int(rw->root, "k", 0))));
    remove_attr(rw->root, "k");
    return NULL;
}

static const char *move_clip_bounds(Rewriter *rw)
{
    Node *node = rw->root;
    if (!dtype_is_float(data_type(node)))
        return UNTYPED;
    if (data_type(node) == F64) { /* the default bounds were those of f32, whatever the type */
        set_attr(node, (Attr)FLOAT(min, attr_float(node, "min", -FLT_MAX)));
        set_attr(node, (Attr)FLOAT(max, attr_float(node, "max", FLT_MAX)));
    }
    move_float(rw, "min", 1, data_type(node));
    move_float(rw, "max", 2, data_type(node));
    return NULL;
}

static const char *move_pads(Rewriter *rw)
{
    Node *node = rw->root;
    if (attr_float(node, "value", 0) == 0)
        remove_attr(node, "value");
    else if (!dtype_is_float(data_type(node)))
        return UNTYPED;
    move_ints(rw, "pads", 1);
    move_float(rw, "value", 2, data_type(node));
    return NULL;
}

static const char *move_ratio(Rewriter *rw)
{
    move_float(rw, "ratio", 1, F32);
    return NULL;
}

static const char *move_scales(Rewriter *rw)
{
    const Attr *scales = find_attr(rw->root, "scales", ATTR_FLOATS);
    if (!scales)
        return "it has no scales";
    set_input(rw->root, 1, emit_floats(rw, scales->floats, scales->count));
    remove_attr(rw->root, "scales");
    return NULL;
}

/* The default changed as well, from 1 to -2. */
static const char *move_dft_axis(Rewriter *rw)
{
    set_input(rw->root, 2, emit_size(rw, dim_of(attr_int(rw->root, "axis", 1))));
    remove_attr(rw->root, "axis");
    return NULL;
}

/* Defaults and names that changed. */

static const char *count_split_outputs(Rewriter *rw)
{
    if (!input(rw->root, 1))
        set_attr(rw->root, (Attr)INT(num_outputs, rw->root->output_count));
    return NULL;
}

static const char *keep_roi_coordinates(Rewriter *rw)
{
    set_attr(rw->root, (Attr)TEXT(coordinate_transformation_mode, "output_half_pixel"));
    return NULL;
}

static const char *keep_hamming_coefficients(Rewriter *rw)
{
    set_attr(rw->root, (Attr)FLOAT(alpha, 25.0 / 46));
    set_attr(rw->root, (Attr)FLOAT(beta, 21.0 / 46));
    return NULL;
}

/* The default is the same, but ONNX's full check fails unless it is stated. */
static const char *set_default_axes(Rewriter *rw)
{
    if (!find_attr(rw->root, "axes", ATTR_INTS))
        set_attr(rw->root, (Attr)LIST(axes, INTS(0, 2, 3)));
    return NULL;
}

static const char *rename_sampling_mode(Rewriter *rw)
{
    const char *mode = attr_string(rw->root, "mode", "");
    if (equals(mode, "bilinear"))
        set_attr(rw->root, (Attr)TEXT(mode, "linear"));
    else if (equals(mode, "bicubic"))
        set_attr(rw->root, (Attr)TEXT(mode, "cubic"));
    return NULL;
}

static const char *rename_scatter(Rewriter *rw)
{
    rename_operator(rw->root, "ScatterElements");
    return NULL;
}

/* Resize. */

enum { RESIZE_ROI = 1, RESIZE_SCALES, RESIZE_SIZES };

/* Before opset 11, output position i read input position i / scale. */
static void resize_asymmetrically(Node *node, Value *no_roi, Value *scales, const char *rounding)
{
    set_input(node, RESIZE_ROI, no_roi);
    set_input(node, RESIZE_SCALES, scales);
    set_attr(node, (Attr)TEXT(coordinate_transformation_mode, "asymmetric"));
    set_attr(node, (Attr)TEXT(nearest_mode, rounding));
}

/* What stands for "no region of interest": an empty tensor, or else an omitted input. */
static Value *emit_no_roi(Rewriter *rw)
{
    return opset_of(rw) < OPSET_WITH_OPTIONAL_ROI ? emit_floats(rw, &(float){0}, 0) : NULL;
}

static const char *upsample_to_resize(Rewriter *rw)
{
    if (!input(rw->root, 1))
        return "it has no scales";
    rename_operator(rw->root, "Resize");
    resize_asymmetrically(rw->root, emit_no_roi(rw), input(rw->root, 1), "floor");
    return NULL;
}

typedef struct Directions {
    bool may_shrink, may_grow;
} Directions;

static Directions directions_of(const Value *scales)
{
    const Tensor *tensor = constant_of(scales);
    float factors[MAX_RANK];
    if (!tensor || tensor->dtype != F32 || tensor->size > sizeof factors ||
        !tensor_load(tensor, factors, &(Error){.message = ""}))
        return (Directions){.may_shrink = true, .may_grow = true};
    Directions directions = {0};
    for (int64_t i = 0; i < tensor_count(tensor); i++) {
        directions.may_shrink |= factors[i] < 1;
        directions.may_grow |= factors[i] > 1;
    }
    return directions;
}

/* "nearest" rounded up on the axes that shrink, and down on those that grow. A node now rounds one
 * way, so doing both takes two. */
static const char *set_resize_rounding(Rewriter *rw)
{
    Node *node = rw->root;
    Value *scales = input(node, 1), *no_roi = emit_no_roi(rw);
    if (!scales)
        return "it has no scales";
    Directions directions = directions_of(scales);
    if (!directions.may_shrink || !directions.may_grow ||
        !equals(attr_string(node, "mode", "nearest"), "nearest")) {
        resize_asymmetrically(node, no_roi, scales, directions.may_grow ? "floor" : "ceil");
        return NULL;
    }
    Value *one = emit_scalar(rw, F32, 1), *shrinking = APPLY(Min, scales, one);
    Node *first = emit_copy(rw);
    resize_asymmetrically(first, no_roi, shrinking, "ceil");
    infer_node(first, false);
    set_input(node, 0, output(first, 0));
    resize_asymmetrically(node, no_roi, APPLY(Max, scales, one), "floor");
    return NULL;
}

/* Inputs that do not apply were empty tensors, and are now omitted. */
static const char *omit_empty_resize_inputs(Rewriter *rw)
{
    Node *node = rw->root;
    for (int i = RESIZE_ROI; i <= RESIZE_SIZES; i++)
        if (input(node, i) && dim_is(element_count(input(node, i)), 0))
            omit_inputs(node, i, i);
    if (input(node, RESIZE_SIZES)) {
        int unused = constant_of(input(node, RESIZE_SCALES)) ? RESIZE_SIZES : RESIZE_SCALES;
        omit_inputs(node, unused, unused);
    }
    return NULL;
}

/* Its coordinates are those of half_pixel plus a half, which another rounding can make up for. */
static const char *replace_tf_half_pixel(Rewriter *rw)
{
    Node *node = rw->root;
    if (!equals(attr_string(node, "coordinate_transformation_mode", ""), "tf_half_pixel_for_nn"))
        return NULL;
    const char *old = attr_string(node, "nearest_mode", "round_prefer_floor");
    const char *rounding = NULL;
    if (equals(old, "floor"))
        rounding = "round_prefer_ceil";
    else if (equals(old, "round_prefer_floor"))
        rounding = "ceil";
    if (!rounding || !equals(attr_string(node, "mode", "nearest"), "nearest"))
        return "later opsets have no equivalent of its tf_half_pixel_for_nn mode";
    set_attr(node, (Attr)TEXT(coordinate_transformation_mode, "half_pixel"));
    set_attr(node, (Attr)TEXT(nearest_mode, rounding));
    return NULL;
}

/* Meanings that changed. */

static bool has_only_ones_after(const Type *type, int64_t axis)
{
    for (int64_t i = axis + 1; i < type->rank; i++)
        if (!dim_is(type->dims[i], 1))
            return false;
    return true;
}

/* Softmax, LogSoftmax and Hardmax acted on all axes from `axis` on, as if they were one. Now they
 * act on `axis` alone. */
static const char *normalize_one_axis(Rewriter *rw)
{
    const Type *type = &input(rw->root, 0)->type;
    int64_t axis = attr_int(rw->root, "axis", 1), wrapped = axis;
    if (axis != -1) {
        if (!wrap_axis(&wrapped, type->rank) || !has_only_ones_after(type, wrapped)) {
            run_on_matrix(rw, axis);
            axis = -1;
        } else if (wrapped == type->rank - 1) {
            axis = -1;
        }
    }
    set_attr(rw->root, (Attr)INT(axis, axis));
    return NULL;
}

/* The mask changed its type in opset 10, and its content in 12. */
static const char *omit_dropout_mask(Rewriter *rw)
{
    if (is_used(output(rw->root, 1)))
        return "its mask is read, which its opset defines only for training";
    rw->root->output_count = 1;
    return NULL;
}

/* With spatial = 0, every element of a sample had statistics of its own. */
static const char *flatten_non_spatial(Rewriter *rw)
{
    bool is_spatial = attr_int(rw->root, "spatial", 1);
    remove_attr(rw->root, "spatial");
    if (is_spatial)
        return NULL;
    if (rw->root->output_count > 1)
        return "it is in training mode, with spatial = 0";
    run_on_matrix(rw, 1);
    for (int i = 1; i < rw->root->input_count; i++)
        if (input(rw->root, i))
            set_input(rw->root, i, emit_reshape(rw, input(rw->root, i), DIMS(dim_of(-1))));
    return NULL;
}

/* Further outputs used to mean training. Of those, the running statistics remain. */
static const char *set_training_mode(Rewriter *rw)
{
    enum { RUNNING_MEAN = 1, RUNNING_VARIANCE, SAVED_MEAN, SAVED_VARIANCE };
    Node *node = rw->root;
    if (node->output_count == 1)
        return NULL;
    if (!output(node, RUNNING_MEAN) || !output(node, RUNNING_VARIANCE) ||
        is_used(output(node, SAVED_MEAN)) || is_used(output(node, SAVED_VARIANCE)))
        return "in training mode, later opsets have different outputs";
    node->output_count = SAVED_MEAN;
    set_attr(node, (Attr)INT(training_mode, 1));
    return NULL;
}

/* Scale and bias had an element for each group, and now have one for each channel. */
static const char *repeat_for_channels(Rewriter *rw)
{
    enum { SCALE = 1, BIAS };
    Node *node = rw->root;
    int64_t groups = attr_int(node, "num_groups", 0);
    if (groups < 1 || !input(node, SCALE) || !input(node, BIAS))
        return "it lacks its groups, its scale or its bias";
    Value *shape = APPLY(Shape, input(node, 0));
    Value *channels = APPLY(Gather, shape, emit_ints(rw, INTS(1)));
    Value *group_size = APPLY(Div, channels, emit_ints(rw, INTS(groups)));
    for (int i = SCALE; i <= BIAS; i++) {
        Value *column = emit_on_axes(rw, OP_Unsqueeze, input(node, i), INTS(1), NO_ATTRS);
        set_input(node, i, emit_reshape(rw, APPLY(Expand, column, group_size), DIMS(dim_of(-1))));
    }
    if (data_type(node) == F64)
        set_attr(node, (Attr)INT(stash_type, F64));
    return NULL;
}

/* The data must now have the type of the scale. */
static const char *quantize_from_floats(Rewriter *rw)
{
    if (data_type(rw->root) == I32)
        set_input(rw->root, 0, emit_cast(rw, input(rw->root, 0), F32));
    return NULL;
}

static const char *refuse_integers(Rewriter *rw)
{
    Dtype dtype = data_type(rw->root);
    return dtype && !dtype_is_float(dtype) ? "later opsets do not accept integers for it" : NULL;
}

/* Experimental operators, which ONNX Runtime keeps for the opsets that had them. */

static const char *set_normalized_axes(Rewriter *rw)
{
    Node *node = rw->root;
    if (!attr_int(node, "normalize_variance", 1))
        return "in later opsets it always divides by the standard deviation";
    if (attr_int(node, "across_channels", 0))
        set_attr(node, (Attr)LIST(axes, INTS(0, 1, 2, 3)));
    remove_attr(node, "across_channels");
    remove_attr(node, "normalize_variance");
    return NULL;
}

static const char *rename_dynamic_slice(Rewriter *rw)
{
    rename_operator(rw->root, "Slice");
    return NULL;
}

/* x * scale + bias, with a bias for each channel of [N, C, H, W] */
static const char *decompose_image_scaler(Rewriter *rw)
{
    const Node *node = rw->root;
    if (!dtype_is_float(data_type(node)))
        return UNTYPED;
    Value *y = emit_times(rw, input(node, 0), attr_float(node, "scale", 1));
    const Attr *bias = find_attr(node, "bias", ATTR_FLOATS);
    if (bias && bias->count) {
        Value *vector = emit_cast(rw, emit_floats(rw, bias->floats, bias->count), data_type(node));
        y = APPLY(Add, y, emit_on_axes(rw, OP_Unsqueeze, vector, INTS(1, 2), NO_ATTRS));
    }
    replace(output(node, 0), y);
    return NULL;
}

typedef struct OpsetChange {
    const char *type;
    int64_t opset; /* the first that has the change */
    Upgrade *upgrade;
    const char *obstacle; /* if there is no upgrade */
} OpsetChange;

/* clang-format off */
#define UPGRADE(name, since, function) {.type = (name), .opset = (since), .upgrade = (function)}
#define REFUSE(name, since, why) {.type = (name), .opset = (since), .obstacle = (why)}
/* clang-format on */

/* In the order of their opsets. A node that is renamed meets the later rows of its new type. */
static const OpsetChange changes[] = {
    UPGRADE("BatchNormalization", 9, flatten_non_spatial),
    UPGRADE("MeanVarianceNormalization", 9, set_normalized_axes),
    REFUSE("Scan", 9, "in later opsets it has no batch axis or sequence lengths"),
    UPGRADE("Upsample", 9, move_scales),
    REFUSE("Affine", 10, REMOVED),
    REFUSE("Crop", 10, REMOVED),
    UPGRADE("DynamicSlice", 10, rename_dynamic_slice),
    REFUSE("GRUUnit", 10, REMOVED),
    REFUSE("GivenTensorFill", 10, REMOVED),
    UPGRADE("ImageScaler", 10, decompose_image_scaler),
    REFUSE("ParametricSoftplus", 10, REMOVED),
    REFUSE("Scale", 10, REMOVED),
    REFUSE("ScaledTanh", 10, REMOVED),
    UPGRADE("Slice", 10, move_slice_bounds),
    UPGRADE("TopK", 10, move_k),
    UPGRADE("Clip", 11, move_clip_bounds),
    UPGRADE("Pad", 11, move_pads),
    UPGRADE("Resize", 11, set_resize_rounding),
    UPGRADE("Scatter", 11, rename_scatter),
    UPGRADE("Upsample", 11, upsample_to_resize), /* it ended in 10, but no raise stops there */
    UPGRADE("Dropout", 12, omit_dropout_mask),
    UPGRADE("Dropout", 12, move_ratio),
    UPGRADE("Erf", 13, refuse_integers),
    UPGRADE("Hardmax", 13, normalize_one_axis),
    UPGRADE("LogSoftmax", 13, normalize_one_axis),
    UPGRADE("ReduceSum", 13, move_optional_axes),
    UPGRADE("Resize", 13, omit_empty_resize_inputs),
    UPGRADE("Resize", 13, replace_tf_half_pixel),
    UPGRADE("Softmax", 13, normalize_one_axis),
    UPGRADE("Split", 13, move_split_sizes),
    UPGRADE("Squeeze", 13, move_optional_axes),
    UPGRADE("Unsqueeze", 13, move_axes),
    UPGRADE("BatchNormalization", 14, set_training_mode),
    UPGRADE("RoiAlign", 16, keep_roi_coordinates),
    UPGRADE("MeanVarianceNormalization", 18, set_default_axes),
    UPGRADE("ReduceL1", 18, move_optional_axes),
    UPGRADE("ReduceL2", 18, move_optional_axes),
    UPGRADE("ReduceLogSum", 18, move_optional_axes),
    UPGRADE("ReduceLogSumExp", 18, move_optional_axes),
    UPGRADE("ReduceMax", 18, move_optional_axes),
    UPGRADE("ReduceMean", 18, move_optional_axes),
    UPGRADE("ReduceMin", 18, move_optional_axes),
    UPGRADE("ReduceProd", 18, move_optional_axes),
    UPGRADE("ReduceSumSquare", 18, move_optional_axes),
    UPGRADE("Split", 18, count_split_outputs),
    UPGRADE("QuantizeLinear", 19, quantize_from_floats),
    UPGRADE("DFT", 20, move_dft_axis),
    UPGRADE("GridSample", 20, rename_sampling_mode),
    UPGRADE("GroupNormalization", 21, repeat_for_channels),
    UPGRADE("ReduceLogSum", 28, refuse_integers),
    UPGRADE("ReduceLogSumExp", 28, refuse_integers),
    UPGRADE("HammingWindow", 29, keep_hamming_coefficients),
};

static const char *apply_change(Rewriter *rw, const OpsetChange *change)
{
    if (!change->upgrade)
        return change->obstacle;
    if (!input(rw->root, 0) || !output(rw->root, 0))
        return "its first input or output is omitted";
    return change->upgrade(rw);
}

const char *upgrade_node(Rewriter *rw, int64_t from)
{
    if (from < OLDEST_UPGRADED_FROM)
        return "opsets before 7 are not upgraded";
    for (const OpsetChange *change = changes; change < changes + COUNT(changes); change++) {
        if (change->opset <= from || change->opset > opset_of(rw) ||
            !equals(change->type, rw->root->type))
            continue;
        const char *obstacle = apply_change(rw, change);
        if (obstacle)
            return obstacle;
    }
    return NULL;
}
