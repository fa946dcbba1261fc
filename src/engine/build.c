#include "engine/build.h"

#include "ir/key.h"
#include "model/constant.h"
#include "shapes/infer.h"
#include "weights/rearrange.h"

#include <inttypes.h>
#include <string.h>

/* The opsets from which operators take axes as an input, and Shape a range of axes. */
enum { AXES_INPUT_OPSET = 13, SHAPE_RANGE_OPSET = 15, REDUCE_AXES_INPUT_OPSET = 18 };

static void **slot_for(Rewriter *rw, Buffer *key, const Graph *graph)
{
    buffer_append(key, &graph, sizeof(const Graph *));
    void **slot = map_slot(&rw->shared, key->bytes, key->size);
    buffer_free(key);
    return slot;
}

Node *shared_node(Rewriter *rw, Node *node)
{
    Buffer key = {0};
    buffer_append(&key, "node", 4);
    append_operator_key(&key, node);
    for (int i = 0; i < node->input_count; i++)
        buffer_append(&key, &node->inputs[i].value, sizeof(Value *));
    for (int i = 0; i < node->output_count; i++)
        buffer_append(&key, output(node, i) ? "+" : "-", 1);
    void **slot = slot_for(rw, &key, node->graph);

    Node *known = *slot;
    bool is_current = known && !known->erased && known->input_count == node->input_count;
    for (int i = 0; is_current && i < node->input_count; i++)
        is_current = input(known, i) == input(node, i);
    if (!is_current)
        *slot = node;
    return *slot;
}

static void **constant_slot(Rewriter *rw, const Graph *graph, const Tensor *tensor)
{
    Buffer key = {0};
    buffer_append(&key, "data", 4);
    append_tensor_key(&key, tensor);
    return slot_for(rw, &key, graph);
}

/* The outermost comes first, as in share-weights; or the two would undo each other's work. */
static Value *visible_constant(Rewriter *rw, const Graph *graph, const Tensor *tensor)
{
    Value *outer = graph->owner ? visible_constant(rw, graph->owner->graph, tensor) : NULL;
    return outer ? outer : *constant_slot(rw, graph, tensor);
}

Value *shared_constant(Rewriter *rw, Value *constant)
{
    Value *known = visible_constant(rw, constant->graph, constant->tensor);
    if (known)
        return known;
    *constant_slot(rw, constant->graph, constant->tensor) = constant;
    return constant;
}

void forget_shared(Rewriter *rw)
{
    rw->shared = (Map){.arena = rw->arena};
}

/* New nodes are named within the scope of the one that they replace: "/layers.0/mlp/Gelu". */
static void name_node(Rewriter *rw, Node *node)
{
    const char *root = rw->scope ? rw->scope : rw->root->name, *slash = strrchr(root, '/');
    int scope = slash ? (int)(slash + 1 - root) : 0;
    node->name = fresh_name(rw->model, arena_printf(rw->arena, "%.*s%s", scope, root, node->type));
    for (int i = 0; i < node->output_count; i++)
        if (output(node, i))
            output(node, i)->name =
                fresh_name(rw->model, arena_printf(rw->arena, "%s_out", node->name));
    /* What stands in a scope of its own replaces no node, and the root only marks its place. */
    if (!rw->scope)
        node->annotations = rw->root->origin ? rw->root->origin : rw->root->annotations;
    if (*node->domain)
        import_opset(rw->model, node->domain, 1);
    infer_node(node, false);
}

static Node *unnamed_node(Rewriter *rw, Op op, Values inputs, Attrs attrs, unsigned outputs)
{
    while (inputs.count && !inputs.at[inputs.count - 1])
        inputs.count--;
    int output_count = 0;
    while (outputs >> output_count)
        output_count++;
    Node *node = add_node(rw->root->graph, rw->root, op, (int)inputs.count, output_count);
    for (int i = 0; i < node->input_count; i++)
        set_input(node, i, inputs.at[i]);
    for (int i = 0; i < output_count; i++)
        if (outputs >> i & 1)
            set_output(node, i, add_value(node->graph, NULL));
    EACH (attr, attrs)
        set_attr(node, *attr);
    return node;
}

Node *emit_node(Rewriter *rw, Op op, Values inputs, Attrs attrs, unsigned outputs)
{
    Node *node = unnamed_node(rw, op, inputs, attrs, outputs);
    name_node(rw, node);
    return node;
}

Value *emit(Rewriter *rw, Op op, Values inputs, Attrs attrs)
{
    Node *node = unnamed_node(rw, op, inputs, attrs, 1), *known = shared_node(rw, node);
    if (known == node)
        name_node(rw, node);
    else
        erase_if_dead(node);
    return output(known, 0);
}

static Value *add_weight(Graph *graph, const char *name, const Tensor *tensor)
{
    Value *value = add_value(graph, fresh_name(graph->model, name));
    add_initializer(value, tensor);
    infer_constant(value);
    return value;
}

Value *emit_weight(Rewriter *rw, const char *name, const Tensor *tensor)
{
    return add_weight(rw->root->graph, name, tensor);
}

Value *emit_weight_beside(const Value *old, const char *name, const Tensor *tensor)
{
    Value *weight = add_weight(old->graph, name, tensor);
    weight->derived_from = old;
    return weight;
}

Value *emit_slice_of_stack(const Value *stack, int64_t index, const Tensor *tensor)
{
    const char *name = arena_printf(&stack->graph->model->arena, "%s_%" PRId64, stack->name, index);
    Value *slice = emit_weight_beside(stack, name, tensor);
    slice->slice = index + 1;
    return slice;
}

typedef struct ViewKey {
    int64_t constant_id, dtype, rows, columns;
} ViewKey;

Value *emit_matrix_view(Rewriter *rw, Value *constant, Dtype dtype, int64_t rows, int64_t columns)
{
    const Tensor *tensor = weight_of(constant);
    const int64_t dims[] = {rows, columns};
    if (count_elements(2, dims) < 1 ||
        tensor->size != ((uint64_t)(rows * columns) * dtype_bits(dtype) + 7) / 8)
        return NULL;
    if (tensor->dtype == dtype && tensor->rank == 2 && tensor->dims[0] == rows &&
        tensor->dims[1] == columns)
        return constant;
    const ViewKey key = {
        .constant_id = constant->id, .dtype = dtype, .rows = rows, .columns = columns};
    void **slot = map_slot(&rw->shared, &key, sizeof key);
    if (!*slot)
        *slot = emit_weight_beside(constant, constant->name,
                                   tensor_view(&rw->model->arena, tensor, dtype, 2, dims));
    return *slot;
}

static Value *emit_small(Rewriter *rw, const char *name, Dtype dtype, int rank, int64_t count,
                         const void *bytes)
{
    const Tensor *tensor = tensor_in_memory(rw->arena, dtype, rank, &count, bytes);
    Value *known = visible_constant(rw, rw->root->graph, tensor);
    enum { LARGEST_SHARED = 1023 }; /* bytes */
    if (known && tensor->size <= LARGEST_SHARED)
        return known;
    Arena *arena = &rw->model->arena;
    tensor =
        tensor_in_memory(arena, dtype, rank, &count, arena_copy(arena, bytes, tensor->size, 1));
    return shared_constant(rw, emit_weight(rw, name, tensor));
}

Value *emit_ints(Rewriter *rw, Int64s list)
{
    return emit_small(rw, "ints", I64, 1, (int64_t)list.count, list.at);
}

Value *emit_scalar(Rewriter *rw, Dtype dtype, double number)
{
    Number bytes;
    number_store(dtype, &bytes, 0,
                 dtype_is_float(dtype) ? (Number){.f = number} : (Number){.i = (int64_t)number});
    return emit_small(rw, "scalar", dtype, 0, 1, &bytes);
}

Value *emit_filled(Rewriter *rw, Dtype dtype, int64_t count, double number)
{
    void *bytes = NEW(rw->arena, Number, (size_t)count);
    for (int64_t i = 0; i < count; i++)
        number_store(dtype, bytes, (size_t)i, (Number){.f = number});
    return emit_small(rw, "filled", dtype, 1, count, bytes);
}

Value *emit_cast(Rewriter *rw, Value *x, Dtype dtype)
{
    return x->type.dtype == dtype ? x : emit(rw, OP_Cast, IN(x), ATTRS(INT(to, dtype)));
}

Value *emit_transpose(Rewriter *rw, Value *x, Int64s perm)
{
    for (size_t i = 0; i < perm.count; i++)
        if (perm.at[i] != (int64_t)i)
            return emit(rw, OP_Transpose, IN(x), ATTRS(LIST(perm, perm)));
    return x;
}

Value *emit_slice(Rewriter *rw, Value *x, int axis, int64_t start, int64_t end)
{
    if (start == 0 && axis < x->type.rank && dim_is(x->type.dims[axis], end))
        return x;
    Value *starts = emit_ints(rw, INTS(start));
    Value *ends = emit_ints(rw, INTS(end));
    Value *axes = emit_ints(rw, INTS(axis));
    return emit(rw, OP_Slice, IN(x, starts, ends, axes), NO_ATTRS);
}

Value *emit_reshape(Rewriter *rw, Value *x, Dims dims)
{
    if (has_shape(x, (int)dims.count, dims.at))
        return x;
    Dim *target = arena_copy(rw->arena, dims.at, dims.count, sizeof *dims.at);
    for (int i = 0; i < MIN((int)dims.count, x->type.rank); i++)
        if (!dim_is_number(target[i]) && dim_equal(target[i], x->type.dims[i]))
            target[i] = dim_of(0);
    Value *shape = emit_sizes(rw, (Dims){.at = target, .count = dims.count});
    return emit(rw, OP_Reshape, IN(x, shape), NO_ATTRS);
}

Value *emit_on_axes(Rewriter *rw, Op op, Value *x, Int64s axes, Attrs attrs)
{
    bool moved_late = op_is(op, REDUCES) && op != OP_ReduceSum;
    if (opset_of(rw) >= (moved_late ? REDUCE_AXES_INPUT_OPSET : AXES_INPUT_OPSET)) {
        Value *list = emit_ints(rw, axes);
        return emit(rw, op, IN(x, list), attrs);
    }
    PUSH(rw->arena, &attrs, (Attr)LIST(axes, axes));
    return emit(rw, op, IN(x), attrs);
}

Node *emit_split(Rewriter *rw, Value *x, int axis, Int64s sizes)
{
    unsigned outputs = FIRST_OUTPUTS(sizes.count);
    if (opset_of(rw) < AXES_INPUT_OPSET)
        return emit_node(rw, OP_Split, IN(x), ATTRS(INT(axis, axis), LIST(split, sizes)), outputs);
    Value *list = emit_ints(rw, sizes);
    return emit_node(rw, OP_Split, IN(x, list), ATTRS(INT(axis, axis)), outputs);
}

Node *emit_split_by(Rewriter *rw, Value *x, Value *sizes, int count)
{
    Node *node = add_node(rw->root->graph, rw->root, OP_Split, 2, count);
    set_input(node, 0, x);
    set_input(node, 1, sizes);
    for (int i = 0; i < count; i++)
        set_output(node, i, add_value(node->graph, NULL));
    name_node(rw, node);
    return node;
}

static Value *emit_symbol(Rewriter *rw, const Symbol *symbol)
{
    if (opset_of(rw) >= SHAPE_RANGE_OPSET)
        return emit(rw, OP_Shape, IN(symbol->input),
                    ATTRS(INT(start, symbol->axis), INT(end, symbol->axis + 1)));
    Value *shape = emit(rw, OP_Shape, IN(symbol->input), NO_ATTRS);
    Value *index = emit_ints(rw, INTS(symbol->axis));
    return emit(rw, OP_Gather, IN(shape, index), NO_ATTRS);
}

static Value *combined(Rewriter *rw, Op op, Value *so_far, Value *next)
{
    return so_far ? emit(rw, op, IN(so_far, next), NO_ATTRS) : next;
}

/* Each partial result is spelt as it would be on its own, so that rebuilding changes nothing. */
static Value *emit_polynomial(Rewriter *rw, Dim dim)
{
    Value *sum = NULL;
    for (const Term *term = dim.terms->at; term < dim.terms->at + dim.terms->count; term++) {
        Value *product = NULL;
        for (int i = 0; i < MAX_FACTORS && term->factors[i]; i++)
            product = combined(rw, OP_Mul, product, emit_symbol(rw, term->factors[i]));
        if (term->coefficient != 1)
            product = combined(rw, OP_Mul, product, emit_ints(rw, INTS(term->coefficient)));
        sum = combined(rw, OP_Add, sum, product);
    }
    return dim.constant ? combined(rw, OP_Add, sum, emit_ints(rw, INTS(dim.constant))) : sum;
}

Value *emit_sizes(Rewriter *rw, Dims dims)
{
    Values pieces = {0};
    for (size_t i = 0; i < dims.count || !pieces.count;) {
        Int64s numbers = {0};
        for (; i < dims.count && dim_is_number(dims.at[i]); i++)
            PUSH(rw->arena, &numbers, dims.at[i].constant);
        Value *piece = numbers.count || !dims.count ? emit_ints(rw, numbers)
                                                    : emit_polynomial(rw, dims.at[i++]);
        PUSH(rw->arena, &pieces, piece);
    }
    return pieces.count == 1 ? pieces.at[0] : emit(rw, OP_Concat, pieces, ATTRS(INT(axis, 0)));
}

Value *emit_size(Rewriter *rw, Dim dim)
{
    if (dim_is_number(dim))
        return emit_small(rw, "scalar", I64, 0, 1, &dim.constant);
    Value *vector = emit_polynomial(rw, dim);
    const Target *target = &rw->settings->target;
    if (made_by(vector, OP_Shape) && target->provider &&
        provider_since(target->provider, CAN_SHAPE_VIEWS, NO_DTYPE) > target->version)
        return APPLY(Gather, vector, emit_scalar(rw, I64, 0));
    return emit_on_axes(rw, OP_Squeeze, vector, INTS(0), NO_ATTRS);
}

Value *emit_flag_as_size(Rewriter *rw, Value *flag)
{
    return emit_reshape(rw, emit_cast(rw, flag, I64), DIMS(dim_of(1)));
}

Value *emit_size_of(Rewriter *rw, Value *x, int axis)
{
    Value *shape = APPLY(Shape, x);
    return APPLY(Gather, shape, emit_scalar(rw, I64, axis));
}

Value *emit_times(Rewriter *rw, Value *x, double factor)
{
    return factor == 1 ? x : APPLY(Mul, x, emit_scalar(rw, x->type.dtype, factor));
}
