/* Nodes that do nothing, and pairs that one node can stand for. */
#include "passes/clean_up/rules.h"

#include "shapes/infer.h"

static bool is_identity_perm(const int64_t *perm, int rank)
{
    for (int i = 0; i < rank; i++)
        if (perm[i] != i)
            return false;
    return true;
}

/* The input that a node's result is, provided that the two have the same type and shape. */
static Value *passed_through(const Node *node)
{
    Value *x = input(node, 0), *y = input(node, 1);
    int64_t perm[MAX_RANK];
    Slicing slicing;
    switch (node->op) {
    case OP_Mul:
    case OP_And:
        if (scalar_is(y, 1))
            return x;
        return scalar_is(x, 1) ? y : NULL;
    case OP_Div: return scalar_is(y, 1) ? x : NULL;
    case OP_Concat: return node->input_count == 1 ? x : NULL;
    case OP_Transpose:
        return perm_of((Call){.node = node}, perm) && is_identity_perm(perm, x->type.rank) ? x
                                                                                           : NULL;
    case OP_Slice:
        if (!slicing_of((Call){.node = node}, &slicing))
            return NULL;
        for (int i = 0; i < x->type.rank; i++)
            if (slicing.step[i] != 1)
                return NULL;
        return x;
    case OP_Expand:
    case OP_Tile: return x;
    default: return op_is(node->op, RESHAPES) ? x : NULL;
    }
}

static bool drops_nothing(const Node *dropout)
{
    const Value *training_mode = input(dropout, 2), *mask = output(dropout, 1);
    return !is_used(mask) && (!training_mode || scalar_is(training_mode, 0));
}

/* The earlier value that a node's result is equal to, or NULL. */
static Value *unchanged_input(const Node *node)
{
    Value *x = input(node, 0), *result = output(node, 0);
    if (node->op == OP_Identity)
        return x;
    if (node->op == OP_Cast || node->op == OP_CastLike)
        return x->type.dtype && x->type.dtype == result->type.dtype ? x : NULL;
    if (node->op == OP_Dropout)
        return drops_nothing(node) ? x : NULL;
    x = passed_through(node);
    if (!x || same_shape(x, result))
        return x;
    /* Two reshapes may lead back to where they began. */
    if (!op_is(node->op, RESHAPES) || !x->producer || !op_is(x->producer->op, RESHAPES))
        return NULL;
    Value *origin = input(x->producer, 0);
    return same_shape(origin, result) ? origin : NULL;
}

bool drop_no_op(Rewriter *rw)
{
    Node *node = rw->root;
    Value *x = is_computation(node) ? unchanged_input(node) : NULL;
    if (!x)
        return false;
    /* replace() would only put another Identity in the place of this one. */
    Value *result = output(node, 0);
    if (node->op == OP_Identity && is_graph_output(result) && !can_inherit_output(x, result))
        return false;
    return replace(result, x);
}

bool cast_like_to_cast(Rewriter *rw)
{
    Value *result = output(rw->root, 0);
    if (rw->root->op != OP_CastLike || !dtype_is_number(result->type.dtype))
        return false;
    return replace(result, emit_cast(rw, input(rw->root, 0), result->type.dtype));
}

static bool is_empty_part(const Value *part, int axis)
{
    return part->type.rank > axis && dim_is(part->type.dims[axis], 0) && !part->as_input;
}

/* If all inputs are empty, the last one stays. */
bool drop_empty_concat_inputs(Rewriter *rw)
{
    Node *node = rw->root;
    int axis = node->op == OP_Concat ? axis_of((Call){.node = node}, 0) : -1;
    if (axis < 0)
        return false;
    int count = node->input_count, kept = 0;
    for (int i = 0; i < count; i++) {
        if (is_empty_part(input(node, i), axis) && (kept > 0 || i + 1 < count))
            continue;
        if (kept < i)
            set_input(node, kept, input(node, i));
        kept++;
    }
    while (node->input_count > kept)
        remove_input(node, node->input_count - 1);
    return kept < count;
}

/* Whether a Reshape gives the same result if it reads `earlier` in place of its input. A target
 * size of 0 is copied from the input. So where a size may be 0, if only in some calls, it must not
 * matter which of the two it is copied from. */
static bool reshape_can_skip(const Node *reshape, const Value *earlier)
{
    const Type *target = &input(reshape, 1)->type, *x = &input(reshape, 0)->type;
    if (attr_int(reshape, "allowzero", 0))
        return true;
    if (!target->elements)
        return false;
    for (int i = 0; i < tracked_count(target); i++) {
        Dim size = target->elements[i];
        Dim copied = i < earlier->type.rank ? earlier->type.dims[i] : dim_unknown();
        bool is_never_zero = dim_is(size, -1) || dim_at_most(dim_of(1), size);
        bool copies_alike =
            dim_equal(size, copied) || (i < x->rank && dim_equal(x->dims[i], copied));
        if (!is_never_zero && !copies_alike)
            return false;
    }
    return true;
}

/* Whether a Cast through `via` gives what the direct one does. Such a pair must not stay: where a
 * subgraph reads its result, ONNX Runtime removes it and leaves the subgraph without a value. */
static bool cast_can_skip(Dtype from, Dtype via, Dtype to)
{
    if (!dtype_is_number(from) || !dtype_is_number(via))
        return false;
    if (dtype_is_float(from))
        return keeps_precision(via, from) && (via == F32 || dtype_is_number(to));
    return to == from && (from == BOOL || dtype_bits(via) > dtype_bits(from));
}

/* Gives `outer` the permutation of both Transposes together. False if that is not known. */
static bool compose_perms(Node *outer, const Node *inner)
{
    int rank = input(inner, 0)->type.rank;
    int64_t first[MAX_RANK], second[MAX_RANK], both[MAX_RANK];
    if (!perm_of((Call){.node = inner}, first) || !perm_of((Call){.node = outer}, second) ||
        rank <= 0)
        return false;
    for (int i = 0; i < rank; i++)
        both[i] = first[second[i]];
    Int64s perm = {.at = both, .count = (size_t)rank};
    set_attr(outer, (Attr)LIST(perm, perm));
    return true;
}

/* A Reshape, Transpose or Cast of another of its kind reads that one's input instead. */
bool shorten_chain(Rewriter *rw)
{
    Node *node = rw->root, *inner = input(node, 0) ? input(node, 0)->producer : NULL;
    if (!inner)
        return false;
    Value *x = input(inner, 0);
    bool skips = false;
    if (node->op == OP_Transpose && inner->op == OP_Transpose)
        skips = compose_perms(node, inner);
    else if (node->op == OP_Reshape && input(node, 1) && op_is(inner->op, RESHAPES))
        skips = reshape_can_skip(node, x);
    else if (node->op == OP_Cast && inner->op == OP_Cast)
        skips =
            cast_can_skip(x->type.dtype, output(inner, 0)->type.dtype, output(node, 0)->type.dtype);
    if (!skips)
        return false;
    set_input(node, 0, x);
    erase_if_dead(inner);
    return true;
}

/* Whether a node is a norm of one input over its last axis alone, and gives only its result. */
static bool normalizes_last_axis(const Node *norm)
{
    bool is_skip_norm = *op_domain(norm->op) != '\0';
    if (!op_is(norm->op, NORMALIZES) || is_skip_norm || norm->output_count > 1)
        return false;
    const Value *x = input(norm, 0), *scale = input(norm, 1), *bias = input(norm, 2);
    return x->type.rank > 0 && axis_of((Call){.node = norm}, -1) == x->type.rank - 1 &&
           scale->type.rank == 1 && (!bias || bias->type.rank == 1);
}

/* transpose(norm(transpose(x)))  =>  norm(x), if the norm is over a last axis that neither moves */
bool cancel_transposes(Rewriter *rw)
{
    Node *outer = rw->root, *norm = outer->op == OP_Transpose ? input(outer, 0)->producer : NULL;
    if (!norm || !normalizes_last_axis(norm) || sole_reader(output(norm, 0)) != outer)
        return false;
    const Node *inner = made_by(input(norm, 0), OP_Transpose);
    int64_t first[MAX_RANK], second[MAX_RANK];
    int last = input(norm, 0)->type.rank - 1;
    if (!inner || !perm_of((Call){.node = inner}, first) ||
        !perm_of((Call){.node = outer}, second) || first[last] != last)
        return false;
    for (int i = 0; i <= last; i++)
        if (first[second[i]] != i)
            return false;
    Values inputs = IN(input(inner, 0), input(norm, 1), input(norm, 2));
    return replace(output(outer, 0), emit(rw, norm->op, inputs, norm->attrs));
}
