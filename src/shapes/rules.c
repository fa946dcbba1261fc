#include "shapes/rules.h"

#include "shapes/element_types.h"

static Shape unknown_shape(void)
{
    return (Shape){.rank = UNKNOWN_RANK};
}

static Shape shape_like(const Type *type)
{
    Shape shape = {.rank = type->rank};
    for (int i = 0; i < type->rank; i++)
        shape.dims[i] = type->dims[i];
    return shape;
}

static Shape vector(Dim length)
{
    return (Shape){.rank = 1, .dims = {length}};
}

static void append(Shape *shape, const Dim *dims, int count)
{
    if (shape->rank == UNKNOWN_RANK || count < 0 || shape->rank + count > MAX_RANK)
        shape->rank = UNKNOWN_RANK;
    for (int i = 0; shape->rank != UNKNOWN_RANK && i < count; i++)
        shape->dims[shape->rank++] = dims[i];
}

/* The shape that a vector operand spells. */
static Shape spelt_by(const Type *sizes)
{
    if (!sizes || sizes->rank != 1 || !dim_at_most(sizes->dims[0], dim_of(MAX_RANK)) ||
        !dim_is_number(sizes->dims[0]))
        return unknown_shape();
    Shape shape = {.rank = (int)sizes->dims[0].constant};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = sizes->elements ? sizes->elements[i] : dim_unknown();
    return shape;
}

static Dim broadcast_dims(Dim a, Dim b, bool optimistic)
{
    if (dim_is(a, 1) || dim_is(b, 1) || dim_equal(a, b))
        return dim_is(a, 1) ? b : a;
    if (dim_is_number(a) != dim_is_number(b))
        return dim_is_number(a) ? a : b;
    if (optimistic && dim_comes_from_inputs(a) != dim_comes_from_inputs(b))
        return dim_comes_from_inputs(a) ? a : b;
    return dim_unknown();
}

static Shape broadcast(Shape a, Shape b, bool optimistic)
{
    if (a.rank == UNKNOWN_RANK || b.rank == UNKNOWN_RANK)
        return unknown_shape();
    Shape shape = {.rank = MAX(a.rank, b.rank)};
    for (int i = 1; i <= shape.rank; i++)
        shape.dims[shape.rank - i] =
            broadcast_dims(i <= a.rank ? a.dims[a.rank - i] : dim_of(1),
                           i <= b.rank ? b.dims[b.rank - i] : dim_of(1), optimistic);
    return shape;
}

static Shape elementwise(Call call, Shape x, bool optimistic)
{
    Op op = call.node->op;
    for (int i = 1; op_is(op, BROADCASTS) && i < call.node->input_count; i++)
        x = broadcast(x, shape_like(operand(call, i)), optimistic);
    return x;
}

/* A symbolic size in the target is taken at its word, though a 0 there would copy the input's. */
static Shape reshape(Call call, Shape x)
{
    Shape shape = spelt_by(operand(call, 1));
    int inferred = -1;
    Dim given = dim_of(1);
    for (int i = 0; i < shape.rank; i++) {
        Dim *dim = &shape.dims[i];
        if (dim_is(*dim, 0) && !attr_int(call.node, "allowzero", 0))
            *dim = i < x.rank ? x.dims[i] : dim_unknown();
        if (dim_is(*dim, -1) && inferred < 0)
            inferred = i;
        else
            given = dim_mul(given, *dim);
    }
    if (inferred >= 0)
        shape.dims[inferred] =
            x.rank == UNKNOWN_RANK ? dim_unknown() : dim_div(dims_product(x.dims, x.rank), given);
    return shape;
}

static Shape flatten(Call call, Shape x)
{
    int64_t axis = attr_int(call.node, "axis", 1);
    if (x.rank == UNKNOWN_RANK || (axis != x.rank && !wrap_axis(&axis, x.rank)))
        return (Shape){.rank = 2, .dims = {dim_unknown(), dim_unknown()}};
    int first = (int)axis;
    return (Shape){
        .rank = 2,
        .dims = {dims_product(x.dims, first), dims_product(x.dims + first, x.rank - first)}};
}

static Shape without_axes(Shape x, unsigned axes, bool keep_as_ones)
{
    Shape shape = {0};
    for (int i = 0; i < x.rank; i++)
        if (!(axes >> i & 1) || keep_as_ones)
            shape.dims[shape.rank++] = axes >> i & 1 ? dim_of(1) : x.dims[i];
    return shape;
}

static Shape squeeze(Call call, Shape x)
{
    unsigned axes;
    if (!axes_of(call, 1, x.rank, &axes))
        return unknown_shape();
    bool all_ones = !axes;
    for (int i = 0; all_ones && i < x.rank; i++) {
        if (!dim_is_number(x.dims[i]))
            return unknown_shape();
        axes |= (unsigned)dim_is(x.dims[i], 1) << i;
    }
    return without_axes(x, axes, false);
}

static Shape unsqueeze(Call call, Shape x)
{
    Ints list;
    unsigned axes;
    if (x.rank == UNKNOWN_RANK || !list_of(call, "axes", 1, &list) ||
        !axes_of(call, 1, x.rank + list.count, &axes))
        return unknown_shape();
    Shape shape = {.rank = x.rank + list.count};
    for (int i = 0, from = 0; i < shape.rank; i++)
        shape.dims[i] = axes >> i & 1 ? dim_of(1) : x.dims[from++];
    return shape;
}

static Shape transposed(Call call, Shape x)
{
    int64_t perm[MAX_RANK];
    if (!perm_of(call, perm))
        return unknown_shape();
    Shape shape = x;
    for (int i = 0; i < x.rank; i++)
        shape.dims[i] = x.dims[perm[i]];
    return shape;
}

static Shape slice(Call call, Shape x)
{
    Slicing slicing;
    bool known = slicing_of(call, &slicing);
    for (int i = 0; i < x.rank; i++)
        x.dims[i] = known ? slicing.count[i] : dim_unknown();
    return x;
}

static Shape concat(Call call, Shape x)
{
    int axis = axis_of(call, 0);
    for (int i = 1; axis >= 0 && i < call.node->input_count; i++) {
        const Type *part = operand(call, i);
        x.dims[axis] =
            part->rank == x.rank ? dim_add(x.dims[axis], part->dims[axis]) : dim_unknown();
        for (int other = 0; part->rank == x.rank && other < x.rank; other++)
            if (other != axis && !dim_is_number(x.dims[other]) &&
                (dim_is_number(part->dims[other]) || !dim_comes_from_inputs(x.dims[other])))
                x.dims[other] = part->dims[other];
    }
    return axis < 0 ? unknown_shape() : x;
}

static Shape split(Call call, Shape x, int result)
{
    int axis = axis_of(call, 0), parts = call.node->output_count;
    Ints sizes;
    if (axis < 0)
        return unknown_shape();
    Dim *size = &x.dims[axis];
    if (!list_of(call, "split", 1, &sizes) || (sizes.count && sizes.count != parts)) {
        *size = dim_unknown();
    } else if (sizes.count || !dim_is_number(*size)) {
        *size = sizes.count ? dim_of(sizes.at[result]) : dim_div(*size, dim_of(parts));
    } else {
        int64_t each = size->constant / parts + (size->constant % parts > 0);
        *size = dim_of(MIN(each, size->constant - each * result));
    }
    return x;
}

static Shape gather(Shape x, const Type *indices, int axis)
{
    if (axis < 0)
        return unknown_shape();
    Shape shape = {0};
    append(&shape, x.dims, axis);
    append(&shape, indices->dims, indices->rank);
    append(&shape, x.dims + axis + 1, x.rank - axis - 1);
    return shape;
}

static Shape gather_nd(Call call, Shape x)
{
    const Type *indices = operand(call, 1);
    int64_t batch = attr_int(call.node, "batch_dims", 0);
    if (indices->rank < 1 || batch < 0 || batch >= indices->rank)
        return unknown_shape();
    Dim depth = indices->dims[indices->rank - 1];
    if (!dim_is_number(depth) || depth.constant > x.rank - batch)
        return unknown_shape();
    int used = (int)(batch + depth.constant);
    Shape shape = {0};
    append(&shape, indices->dims, indices->rank - 1);
    append(&shape, x.dims + used, x.rank - used);
    return shape;
}

static Shape tile(Call call, Shape x)
{
    Shape repeats = spelt_by(operand(call, 1));
    for (int i = 0; i < x.rank; i++)
        x.dims[i] = repeats.rank == x.rank ? dim_mul(x.dims[i], repeats.dims[i]) : dim_unknown();
    return x;
}

static Shape pad(Call call, Shape x)
{
    Ints pads;
    bool known = list_of(call, "pads", 1, &pads) && pads.count == 2 * x.rank && !operand(call, 3);
    for (int i = 0; i < x.rank; i++)
        x.dims[i] =
            known ? dim_add(dim_add(x.dims[i], dim_of(pads.at[i])), dim_of(pads.at[x.rank + i]))
                  : dim_unknown();
    return x;
}

static Shape range(Call call)
{
    const Dim *start = operand(call, 0)->elements, *limit = operand(call, 1)->elements;
    const Dim *step = operand(call, 2)->elements;
    bool known = tracked_count(operand(call, 0)) == 1 && tracked_count(operand(call, 1)) == 1 &&
                 tracked_count(operand(call, 2)) == 1;
    Dim count = known ? dim_div(dim_sub(*limit, *start), *step) : dim_unknown();
    return vector(dim_at_most(dim_of(0), count) ? count : dim_unknown());
}

static Shape transposed_if(Shape x, const Node *node, const char *attr)
{
    Shape shape = x;
    if (x.rank >= 2 && attr_int(node, attr, 0)) {
        shape.dims[x.rank - 2] = x.dims[x.rank - 1];
        shape.dims[x.rank - 1] = x.dims[x.rank - 2];
    }
    return shape;
}

static Shape matmul(Call call, Shape x, bool optimistic)
{
    const Node *node = call.node;
    Shape a = transposed_if(x, node, "transA");
    Shape b = transposed_if(shape_like(operand(call, 1)), node, "transB");
    if (a.rank < 1 || b.rank < 1 || attr_int(node, "transBatchA", 0) ||
        attr_int(node, "transBatchB", 0))
        return unknown_shape();
    Shape batch_a = a, batch_b = b;
    batch_a.rank = MAX(a.rank - 2, 0);
    batch_b.rank = MAX(b.rank - 2, 0);
    Shape shape = broadcast(batch_a, batch_b, optimistic);
    if (a.rank > 1)
        append(&shape, &a.dims[a.rank - 2], 1);
    if (b.rank > 1)
        append(&shape, &b.dims[b.rank - 1], 1);
    return shape;
}

static Shape with_last(Shape x, Dim size)
{
    if (x.rank > 0)
        x.dims[x.rank - 1] = size;
    return x;
}

static Shape attention(Call call, Shape x, int result)
{
    const Type *v = operand(call, 2);
    if (result == 0 && v->rank == x.rank && x.rank == 4)
        return with_last(x, v->dims[3]);
    if (result == 0 && v->rank == x.rank && x.rank == 3)
        return with_last(x,
                         dim_div(dim_mul(v->dims[2], dim_of(attr_int(call.node, "q_num_heads", 0))),
                                 dim_of(attr_int(call.node, "kv_num_heads", 0))));
    const Type *past = result == 1 || result == 2 ? operand(call, ATTENTION_MASK + result) : NULL;
    if (!past || past->rank != 4 || v->rank < 3)
        return unknown_shape();
    Shape present = shape_like(past);
    present.dims[2] = dim_add(past->dims[2], v->dims[v->rank - 2]);
    return present;
}

static Shape group_query_attention(Call call, Shape x, int result)
{
    const Type *past = operand(call, GQA_PAST_KEY);
    if (result > 0) {
        Shape present = past && result < 3 ? shape_like(past) : unknown_shape();
        present.dims[2] = dim_unknown();
        return present;
    }
    if (operand(call, GQA_KEY) || x.rank != 3)
        return x;
    Dim heads = dim_of(attr_int(call.node, "num_heads", 0));
    Dim shared = dim_of(attr_int(call.node, "kv_num_heads", 0));
    return with_last(x,
                     dim_div(dim_mul(x.dims[2], heads), dim_add(heads, dim_add(shared, shared))));
}

static Shape top_k(Call call, Shape x)
{
    int axis = axis_of(call, -1);
    if (axis >= 0)
        x.dims[axis] =
            tracked_count(operand(call, 1)) == 1 ? operand(call, 1)->elements[0] : dim_unknown();
    return axis < 0 ? unknown_shape() : x;
}

static Shape measure(Call call, Shape x)
{
    int first, count;
    measured_axes(call, &first, &count);
    return vector(x.rank == UNKNOWN_RANK ? dim_unknown() : dim_of(count));
}

static Shape first_result(Call call, Shape x, bool optimistic)
{
    const Node *node = call.node;
    unsigned axes;
    if (op_is(node->op, MAPS | BROADCASTS))
        return elementwise(call, x, optimistic);
    if (op_is(node->op, REDUCES))
        return reduced_axes(call, &axes) ? without_axes(x, axes, attr_int(node, "keepdims", 1))
                                         : unknown_shape();
    switch (node->op) {
    case OP_Reshape: return reshape(call, x);
    case OP_Flatten: return flatten(call, x);
    case OP_Squeeze: return squeeze(call, x);
    case OP_Unsqueeze: return unsqueeze(call, x);
    case OP_Transpose: return transposed(call, x);
    case OP_Slice: return slice(call, x);
    case OP_Concat: return concat(call, x);
    case OP_Expand: return broadcast(x, spelt_by(operand(call, 1)), optimistic);
    case OP_Tile: return tile(call, x);
    case OP_Pad: return pad(call, x);
    case OP_Gather: return gather(x, operand(call, 1), axis_of(call, 0));
    case OP_GatherND: return gather_nd(call, x);
    case OP_Range: return range(call);
    case OP_Shape: return measure(call, x);
    case OP_Size: return (Shape){0};
    case OP_MatMul:
    case OP_MatMulInteger:
    case OP_FusedMatMul:
    case OP_Gemm: return matmul(call, x, optimistic);
    case OP_MatMulNBits:
    case OP_QuantizedMatMul:
    case OP_RouterMatMul: return with_last(x, dim_of(attr_int(node, "N", -1)));
    case OP_MatMulFp4:
    case OP_MatMulFp8:
        return with_last(x,
                         operand(call, 1)->rank == 2 ? operand(call, 1)->dims[0] : dim_unknown());
    case OP_NonZero:
        return (Shape){.rank = 2,
                       .dims = {x.rank > 0 ? dim_of(x.rank) : dim_unknown(), dim_unknown()}};
    case OP_GatherElements: return shape_like(operand(call, 1));
    case OP_GatherBlockQuantized: {
        bool is_plain = x.rank == 2 && attr_int(node, "gather_axis", 0) == 0;
        Shape shape = gather(x, operand(call, 1), is_plain ? 0 : -1);
        Dim codes = dim_div(dim_of(8),
                            dim_of(operand(call, 0)->dtype == U8 ? attr_int(node, "bits", 4) : 8));
        return is_plain ? with_last(shape, dim_mul(x.dims[1], codes)) : shape;
    }
    case OP_ConstantOfShape: return spelt_by(operand(call, 0));
    case OP_Conv:
    case OP_ConvInteger:
    case OP_ConvTranspose:
    case OP_QLinearConv:
        for (int i = 1; i < x.rank; i++)
            x.dims[i] = dim_unknown();
        return x;
    case OP_Einsum: return unknown_shape();
    case OP_CumSum:
    case OP_DequantizeLinear:
    case OP_Dropout:
    case OP_Identity:
    case OP_LayerNormalization:
    case OP_MoE:
    case OP_MsRotaryEmbedding:
    case OP_QMoE:
    case OP_QuantizeLinear:
    case OP_RMSNormalization:
    case OP_RotaryEmbedding:
    case OP_ScatterElements:
    case OP_ScatterND:
    case OP_SimplifiedLayerNormalization:
    case OP_SkipLayerNormalization:
    case OP_SkipSimplifiedLayerNormalization:
    case OP_Softmax:
    case OP_TensorScatter:
    case OP_Trilu: return x;
    default: return unknown_shape();
    }
}

static Shape any_result(Call call, int result, bool optimistic)
{
    if (!op_inputs(call.node->op))
        return unknown_shape();
    Shape x = shape_like(operand(call, 0));
    switch (call.node->op) {
    case OP_Split: return split(call, x, result);
    case OP_TopK: return top_k(call, x);
    case OP_DynamicQuantizeLinear: return result == 0 ? x : (Shape){0};
    case OP_Attention: return attention(call, x, result);
    case OP_GroupQueryAttention: return group_query_attention(call, x, result);
    case OP_SkipLayerNormalization:
    case OP_SkipSimplifiedLayerNormalization:
        return result == 0 || result == SKIP_NORM_SUM ? x : unknown_shape();
    default: return result ? unknown_shape() : first_result(call, x, optimistic);
    }
}

Shape result_shape(Call call, int result, bool optimistic)
{
    Shape shape = any_result(call, result, optimistic);
    for (int i = 0; i < shape.rank; i++)
        if (dim_is_number(shape.dims[i]) && shape.dims[i].constant < 0)
            shape.dims[i] = dim_unknown();
    Type element = result_element_type(call, result);
    shape.dtype = element.dtype;
    shape.item_dtype = element.item_dtype;
    return shape;
}
