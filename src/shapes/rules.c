/* One function for each kind of operator. In all of them `x` is the shape of operand 0, passed by
 * value, so a rule may change it and return it. */
#include "shapes/rules.h"

#include "base/text.h"
#include "shapes/element_types.h"

#include <limits.h>

static Shape unknown_shape(void)
{
    return (Shape){.rank = UNKNOWN_RANK};
}

static Shape scalar_shape(void)
{
    return (Shape){.rank = 0};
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

/* The rank becomes unknown if `count` is, or if there would be too many axes. */
static void append(Shape *shape, const Dim *dims, int count)
{
    if (shape->rank == UNKNOWN_RANK || count < 0 || shape->rank + count > MAX_RANK)
        shape->rank = UNKNOWN_RANK;
    for (int i = 0; shape->rank != UNKNOWN_RANK && i < count; i++)
        shape->dims[shape->rank++] = dims[i];
}

/* The shape whose sizes are the elements of a vector, such as a Reshape's second operand. */
static Shape shape_from_elements(const Type *sizes)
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
    if (dim_is(a, 1))
        return b;
    if (dim_is(b, 1) || dim_equal(a, b))
        return a;
    /* In a model that runs, the symbol is either 1 or that number. */
    if (dim_is_number(a) != dim_is_number(b))
        return dim_is_number(a) ? a : b;
    if (optimistic && dim_comes_from_inputs(a) != dim_comes_from_inputs(b))
        return dim_comes_from_inputs(a) ? a : b;
    return dim_unknown();
}

/* The size of an axis, where the last is number 1. Broadcasting puts axes of size 1 in front. */
static Dim dim_from_the_end(const Shape *shape, int number)
{
    return number <= shape->rank ? shape->dims[shape->rank - number] : dim_of(1);
}

static Shape broadcast(Shape a, Shape b, bool optimistic)
{
    if (a.rank == UNKNOWN_RANK || b.rank == UNKNOWN_RANK)
        return unknown_shape();
    Shape shape = {.rank = MAX(a.rank, b.rank)};
    for (int i = 1; i <= shape.rank; i++)
        shape.dims[shape.rank - i] =
            broadcast_dims(dim_from_the_end(&a, i), dim_from_the_end(&b, i), optimistic);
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
    Shape shape = shape_from_elements(operand(call, 1));
    int inferred = -1;     /* the axis whose size is given as -1 */
    Dim given = dim_of(1); /* the other sizes, multiplied */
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
    for (int i = 0; i < x.rank; i++) {
        if (!has_axis(axes, i))
            shape.dims[shape.rank++] = x.dims[i];
        else if (keep_as_ones)
            shape.dims[shape.rank++] = dim_of(1);
    }
    return shape;
}

static Shape squeeze(Call call, Shape x)
{
    unsigned axes;
    if (!axes_of(call, 1, x.rank, &axes))
        return unknown_shape();
    if (axes)
        return without_axes(x, axes, false);
    /* Without a list, every axis of size 1 goes, and a symbolic one might be such. */
    for (int i = 0; i < x.rank; i++) {
        if (!dim_is_number(x.dims[i]))
            return unknown_shape();
        if (dim_is(x.dims[i], 1))
            axes |= axis_bit(i);
    }
    return without_axes(x, axes, false);
}

static Shape unsqueeze(Call call, Shape x)
{
    Ints list;
    unsigned axes;
    if (x.rank == UNKNOWN_RANK || !int_list_of(call, "axes", 1, &list) ||
        !axes_of(call, 1, x.rank + list.count, &axes))
        return unknown_shape();
    Shape shape = {.rank = x.rank + list.count};
    for (int i = 0, from = 0; i < shape.rank; i++)
        shape.dims[i] = has_axis(axes, i) ? dim_of(1) : x.dims[from++];
    return shape;
}

static Shape transpose(Call call, Shape x)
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

/* Of two sizes that must be equal, the one that says more. */
static Dim better_known(Dim a, Dim b)
{
    if (dim_is_number(a))
        return a;
    return dim_is_number(b) || !dim_comes_from_inputs(a) ? b : a;
}

static Shape concat(Call call, Shape x)
{
    int axis = axis_of(call, 0);
    if (axis < 0)
        return unknown_shape();
    for (int i = 1; i < call.node->input_count; i++) {
        const Type *part = operand(call, i);
        if (part->rank != x.rank) {
            x.dims[axis] = dim_unknown();
            continue;
        }
        for (int each = 0; each < x.rank; each++)
            x.dims[each] = each == axis ? dim_add(x.dims[each], part->dims[each])
                                        : better_known(x.dims[each], part->dims[each]);
    }
    return x;
}

static Shape split(Call call, Shape x, int result)
{
    int axis = axis_of(call, 0), parts = call.node->output_count;
    Ints sizes;
    if (axis < 0)
        return unknown_shape();
    Dim *size = &x.dims[axis];
    if (!int_list_of(call, "split", 1, &sizes) || (sizes.count && sizes.count != parts)) {
        *size = dim_unknown();
    } else if (sizes.count) {
        *size = dim_of(sizes.at[result]);
    } else if (!dim_is_number(*size)) {
        *size = dim_div(*size, dim_of(parts));
    } else {
        /* The parts are rounded up, and the last gets what is left. */
        int64_t each = size->constant / parts;
        if (size->constant % parts > 0)
            each++;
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
    Shape repeats = shape_from_elements(operand(call, 1));
    for (int i = 0; i < x.rank; i++)
        x.dims[i] = repeats.rank == x.rank ? dim_mul(x.dims[i], repeats.dims[i]) : dim_unknown();
    return x;
}

static Shape one_hot(Call call, Shape x)
{
    int64_t axis = attr_int(call.node, "axis", -1);
    double depth;
    if (x.rank < 0 || x.rank == MAX_RANK || !wrap_axis(&axis, x.rank + 1))
        return unknown_shape();
    for (int i = x.rank++; i > axis; i--)
        x.dims[i] = x.dims[i - 1];
    bool is_known =
        scalar_of(input(call.node, ONE_HOT_DEPTH), &depth) && depth >= 1 && depth <= INT32_MAX;
    x.dims[axis] = is_known ? dim_of((int64_t)depth) : dim_unknown();
    return x;
}

static Shape pad(Call call, Shape x)
{
    Ints pads;
    bool known = int_list_of(call, "pads", PAD_PADS, &pads) && pads.count == 2 * x.rank &&
                 !operand(call, PAD_AXES);
    for (int i = 0; i < x.rank; i++)
        x.dims[i] =
            known ? dim_add(dim_add(x.dims[i], dim_of(pads.at[i])), dim_of(pads.at[x.rank + i]))
                  : dim_unknown();
    return x;
}

static Shape range(Call call)
{
    const Type *start = operand(call, RANGE_START), *limit = operand(call, RANGE_LIMIT);
    const Type *delta = operand(call, RANGE_DELTA);
    if (tracked_count(start) != 1 || tracked_count(limit) != 1 || tracked_count(delta) != 1)
        return vector(dim_unknown());
    Dim count = dim_div(dim_sub(limit->elements[0], start->elements[0]), delta->elements[0]);
    return vector(dim_at_most(dim_of(0), count) ? count : dim_unknown());
}

/* Swaps the last two axes if the attribute is set. */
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

static Shape with_last_dim(Shape x, Dim size)
{
    if (x.rank > 0)
        x.dims[x.rank - 1] = size;
    return x;
}

/* The axes of a KV cache, and of queries, keys and values that are split into heads. */
enum { BATCH_AXIS, HEAD_AXIS, SEQUENCE_AXIS, CHANNEL_AXIS, HEADS_RANK };

/* The outputs of Attention and of GroupQueryAttention. */
enum { ATTENDED, PRESENT_KEY, PRESENT_VALUE };

/* Its operands are split into heads, or else [batch, sequence, heads * size]. */
static Shape attention(Call call, Shape query, int result)
{
    const Type *value = operand(call, 2);
    if (result == ATTENDED && value->rank == query.rank && query.rank == HEADS_RANK)
        return with_last_dim(query, value->dims[CHANNEL_AXIS]);
    if (result == ATTENDED && value->rank == query.rank && query.rank == 3) {
        Dim query_heads = dim_of(attr_int(call.node, "q_num_heads", 0));
        Dim kv_heads = dim_of(attr_int(call.node, "kv_num_heads", 0));
        return with_last_dim(query, dim_div(dim_mul(value->dims[2], query_heads), kv_heads));
    }
    if (result != PRESENT_KEY && result != PRESENT_VALUE)
        return unknown_shape();
    const Type *past =
        operand(call, result == PRESENT_KEY ? ATTENTION_PAST_KEY : ATTENTION_PAST_VALUE);
    if (!past || past->rank != HEADS_RANK || value->rank < 3)
        return unknown_shape();
    Dim new_tokens = value->dims[value->rank - 2];
    Shape present = shape_like(past);
    present.dims[SEQUENCE_AXIS] = dim_add(past->dims[SEQUENCE_AXIS], new_tokens);
    return present;
}

static Shape group_query_attention(Call call, Shape query, int result)
{
    if (result != ATTENDED) {
        const Type *past = operand(call, GQA_PAST_KEY);
        if (!past || result > PRESENT_VALUE)
            return unknown_shape();
        /* The cache grows, unless past and present share a buffer. */
        Shape present = shape_like(past);
        present.dims[SEQUENCE_AXIS] = dim_unknown();
        return present;
    }
    if (operand(call, GQA_KEY) || query.rank != 3)
        return query;
    /* Queries, keys and values are packed in one operand, and the result has the queries' share. */
    Dim query_heads = dim_of(attr_int(call.node, "num_heads", 0));
    Dim kv_heads = dim_of(attr_int(call.node, "kv_num_heads", 0));
    Dim all_heads = dim_add(query_heads, dim_add(kv_heads, kv_heads));
    return with_last_dim(query, dim_div(dim_mul(query.dims[2], query_heads), all_heads));
}

static Shape multi_head_attention(Call call, Shape query, int result)
{
    const Type *key = operand(call, MHA_KEY), *value = operand(call, MHA_VALUE);
    Dim heads = dim_of(attr_int(call.node, "num_heads", 0));
    if (result == ATTENDED && query.rank == MHA_PACKED_RANK)
        return (Shape){
            .rank = 3,
            .dims = {query.dims[0], query.dims[1], dim_mul(heads, query.dims[query.rank - 1])}};
    if (query.rank != 3 || !key || result > PRESENT_VALUE)
        return unknown_shape();
    if (result == ATTENDED && value && value->rank == 3)
        return with_last_dim(query, value->dims[2]);
    if (result == ATTENDED)
        return key->rank > 3 ? query : with_last_dim(query, dim_unknown());
    const Type *past = operand(call, result == PRESENT_KEY ? MHA_PAST_KEY : MHA_PAST_VALUE);
    if (!past || past->rank != HEADS_RANK || key->rank != 3 || operand(call, MHA_PAST_LENGTH))
        return unknown_shape();
    Shape present = shape_like(past);
    present.dims[SEQUENCE_AXIS] = dim_add(past->dims[SEQUENCE_AXIS], key->dims[1]);
    return present;
}

/* com.microsoft's Attention, whose weight has the columns of queries, keys and values. */
static Shape projected_attention(Call call, Shape x)
{
    const Type *weight = operand(call, MS_ATTENTION_WEIGHT);
    const Attr *widths = find_attr(call.node, "qkv_hidden_sizes", ATTR_INTS);
    if (x.rank != 3 || !weight || weight->rank != 2)
        return unknown_shape();
    return with_last_dim(x, widths && widths->count == 3 ? dim_of(widths->ints[2])
                                                         : dim_div(weight->dims[1], dim_of(3)));
}

static Shape embed_layer_norm(Call call, Shape ids, int result)
{
    enum { WORD_TABLE = 2, LENGTHS = 1 };
    const Type *table = operand(call, WORD_TABLE);
    if (ids.rank != 2 || !table || table->rank != 2)
        return unknown_shape();
    return result == LENGTHS ? vector(ids.dims[0]) : gather(shape_like(table), operand(call, 0), 0);
}

/* What both branches agree on. */
static Shape either_branch(Call call, int result)
{
    const Attr *branches[] = {find_attr(call.node, "then_branch", ATTR_GRAPH),
                              find_attr(call.node, "else_branch", ATTR_GRAPH)};
    Shape shapes[COUNT(branches)];
    for (size_t i = 0; i < COUNT(branches); i++) {
        const Graph *graph = branches[i] ? branches[i]->graphs[0] : NULL;
        if (!graph || (size_t)result >= graph->outputs.count)
            return unknown_shape();
        shapes[i] = shape_like(&graph->outputs.at[result]->use.value->type);
    }
    if (shapes[0].rank != shapes[1].rank)
        return unknown_shape();
    for (int axis = 0; axis < shapes[0].rank; axis++)
        if (!dim_equal(shapes[0].dims[axis], shapes[1].dims[axis]))
            shapes[0].dims[axis] = dim_unknown();
    return shapes[0];
}

static Shape top_k(Call call, Shape x)
{
    int axis = axis_of(call, -1);
    if (axis < 0)
        return unknown_shape();
    const Type *k = operand(call, 1);
    x.dims[axis] = tracked_count(k) == 1 ? k->elements[0] : dim_unknown();
    return x;
}

/* Only for rows of a matrix. A table of u8 packs several codes into each element. */
static Shape gather_block_quantized(Call call, Shape table)
{
    if (table.rank != 2 || attr_int(call.node, "gather_axis", 0) != 0)
        return unknown_shape();
    int64_t bits = operand(call, 0)->dtype == U8 ? attr_int(call.node, "bits", 4) : CHAR_BIT;
    Dim codes_per_element = dim_div(dim_of(CHAR_BIT), dim_of(bits));
    return with_last_dim(gather(table, operand(call, 1), 0),
                         dim_mul(table.dims[1], codes_per_element));
}

/* Item `index` of a list attribute. */
static Dim item_of(const Node *node, const char *name, int index, int64_t fallback)
{
    const Attr *list = find_attr(node, name, ATTR_INTS);
    if (!list)
        return dim_of(fallback);
    return (size_t)index < list->count && list->ints[index] >= 0 ? dim_of(list->ints[index])
                                                                 : dim_unknown();
}

/* Beyond the batch size, only the sizes of a Conv with strides of 1 are worked out. */
static Shape convolution(Call call, Shape x)
{
    const Node *node = call.node;
    const Type *weight = operand(call, 1);
    bool is_plain = node->op == OP_Conv && weight->rank == x.rank &&
                    equals(attr_string(node, "auto_pad", "NOTSET"), "NOTSET");
    if (x.rank > 1)
        x.dims[1] = is_plain ? weight->dims[0] : dim_unknown();
    for (int i = 0, axes = x.rank - 2; i < axes; i++) {
        if (!is_plain || !dim_is(item_of(node, "strides", i, 1), 1)) {
            x.dims[2 + i] = dim_unknown();
            continue;
        }
        Dim pads = dim_add(item_of(node, "pads", i, 0), item_of(node, "pads", axes + i, 0));
        Dim reach =
            dim_mul(dim_sub(weight->dims[2 + i], dim_of(1)), item_of(node, "dilations", i, 1));
        x.dims[2 + i] = dim_sub(dim_add(x.dims[2 + i], pads), reach);
    }
    return x;
}

/* For the operators whose state is operand 3 and result 1. */
static Shape next_state(Call call, int result)
{
    return result == 1 && operand(call, 3) ? shape_like(operand(call, 3)) : unknown_shape();
}

static Shape linear_attention(Call call, Shape x)
{
    const Type *values = operand(call, 2);
    int64_t queries = attr_int(call.node, "q_num_heads", 0),
            heads = attr_int(call.node, "kv_num_heads", 0);
    if (x.rank != 3 || values->rank != 3 || heads < 1)
        return unknown_shape();
    x.dims[2] = dim_mul(values->dims[2], dim_of(MAX(queries / heads, 1)));
    return x;
}

static Shape shape_operator(Call call, Shape x)
{
    int first, count;
    shape_op_axes(call, &first, &count);
    return vector(x.rank == UNKNOWN_RANK ? dim_unknown() : dim_of(count));
}

/* For operators whose rule covers only their first result. */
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
    case OP_Transpose: return transpose(call, x);
    case OP_Slice: return slice(call, x);
    case OP_Concat: return concat(call, x);
    case OP_Expand: return broadcast(x, shape_from_elements(operand(call, 1)), optimistic);
    case OP_Tile: return tile(call, x);
    case OP_Pad: return pad(call, x);
    case OP_Gather: return gather(x, operand(call, 1), axis_of(call, 0));
    case OP_GatherND: return gather_nd(call, x);
    case OP_Range: return range(call);
    case OP_Shape: return shape_operator(call, x);
    case OP_Size: return scalar_shape();
    case OP_MatMul:
    case OP_MatMulInteger:
    case OP_FusedMatMul:
    case OP_Gemm: return matmul(call, x, optimistic);
    case OP_MatMulNBits:
    case OP_FusedQuantizedMatMul:
    case OP_QuantizedMatMul:
    case OP_RouterMatMul: return with_last_dim(x, dim_of(attr_int(node, "N", -1)));
    case OP_MatMulFp4:
    case OP_MatMulFp8:
        return with_last_dim(x, operand(call, 1)->rank == 2 ? operand(call, 1)->dims[0]
                                                            : dim_unknown());
    case OP_NonZero:
        return (Shape){.rank = 2,
                       .dims = {x.rank > 0 ? dim_of(x.rank) : dim_unknown(), dim_unknown()}};
    case OP_GatherElements: return shape_like(operand(call, 1));
    case OP_GatherBlockQuantized: return gather_block_quantized(call, x);
    case OP_QuantizedGather: {
        Shape table = {.rank = 2,
                       .dims = {dim_of(attr_int(node, "N", -1)), dim_of(attr_int(node, "K", -1))}};
        return gather(table, operand(call, 1), 0);
    }
    case OP_ConstantOfShape: return shape_from_elements(operand(call, 0));
    case OP_MsAttention: return projected_attention(call, x);
    case OP_RelativePositionBias:
        return (Shape){.rank = HEADS_RANK,
                       .dims = {dim_of(1), x.rank == 2 ? x.dims[1] : dim_unknown(), dim_unknown(),
                                dim_unknown()}};
    case OP_OneHot: return one_hot(call, x);
    case OP_Conv:
    case OP_ConvInteger:
    case OP_ConvTranspose:
    case OP_QLinearConv: return convolution(call, x);
    case OP_CumSum:
    case OP_DequantizeLinear:
    case OP_Dropout:
    case OP_GatedRMSNorm:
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
    if (call.node->op == OP_UNKNOWN || call.node->op == OP_Constant)
        return unknown_shape();
    Shape x = shape_like(operand(call, 0));
    switch (call.node->op) {
    case OP_Split: return split(call, x, result);
    case OP_TopK: return top_k(call, x);
    case OP_DynamicQuantizeLinear: return result == 0 ? x : scalar_shape();
    case OP_CausalConvWithState: return result == 0 ? x : next_state(call, result);
    case OP_LinearAttention:
        return result == 0 ? linear_attention(call, x) : next_state(call, result);
    case OP_Attention: return attention(call, x, result);
    case OP_MultiHeadAttention: return multi_head_attention(call, x, result);
    case OP_EmbedLayerNormalization: return embed_layer_norm(call, x, result);
    case OP_If: return either_branch(call, result);
    case OP_DecodeAttention:
    case OP_GroupQueryAttention: return group_query_attention(call, x, result);
    case OP_SkipLayerNormalization:
    case OP_SkipSimplifiedLayerNormalization:
        return result == 0 || result == SKIP_NORM_SUM ? x : unknown_shape();
    default: return result == 0 ? first_result(call, x, optimistic) : unknown_shape();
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
