/* Nodes that do nothing, and pairs that one node can stand for. */
#include "passes/clean_up/rules.h"

#include "shapes/infer.h"

static bool is_scalar(const Value *value, double number)
{
    double own;
    return scalar_of(value, &own) && own == number;
}

static bool is_identity(const int64_t *perm, int rank)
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
    case OP_And: return is_scalar(y, 1) ? x : is_scalar(x, 1) ? y : NULL;
    case OP_Div: return is_scalar(y, 1) ? x : NULL;
    case OP_Concat: return node->input_count == 1 ? x : NULL;
    case OP_Transpose:
        return perm_of((Call){.node = node}, perm) && is_identity(perm, x->type.rank) ? x : NULL;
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

static Value *unchanged_input(const Node *node)
{
    Value *x = input(node, 0), *result = output(node, 0);
    switch (node->op) {
    case OP_Identity: return x;
    case OP_Cast:
    case OP_CastLike: return x->type.dtype && x->type.dtype == result->type.dtype ? x : NULL;
    case OP_Dropout:
        return !is_used(output(node, 1)) && (!input(node, 2) || is_scalar(input(node, 2), 0))
                   ? x
                   : NULL;
    default: x = passed_through(node);
    }
    /* Reshapes that lead back to where they began. */
    if (x && !same_shape(x, result) && op_is(node->op, RESHAPES) && x->producer &&
        op_is(x->producer->op, RESHAPES))
        x = input(x->producer, 0);
    return x && same_shape(x, result) ? x : NULL;
}

bool drop_no_op(Rewriter *rw)
{
    Node *node = rw->root;
    Value *x = op_inputs(node->op) ? unchanged_input(node) : NULL, *result = output(node, 0);
    if (!x ||
        (node->op == OP_Identity && is_graph_output(result) && !can_inherit_output(x, result)))
        return false;
    return replace(result, x);
}

bool name_cast_type(Rewriter *rw)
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

/* If all parts of a Concat are empty, the last one stays. */
bool drop_empty_parts(Rewriter *rw)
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

/* Whether a Reshape gives the same from `earlier`. A size that is 0, if only in some calls, is
 * copied from the operand, so there the operand must not matter. */
static bool reshapes_alike(const Node *reshape, const Value *earlier)
{
    const Type *target = &input(reshape, 1)->type, *x = &input(reshape, 0)->type;
    if (attr_int(reshape, "allowzero", 0))
        return true;
    for (int i = 0; i < tracked_count(target); i++) {
        Dim size = target->elements[i],
            copied = i < earlier->type.rank ? earlier->type.dims[i] : dim_unknown();
        if (!dim_is(size, -1) && !dim_at_most(dim_of(1), size) && !dim_equal(size, copied) &&
            !(i < x->rank && dim_equal(x->dims[i], copied)))
            return false;
    }
    return target->elements;
}

/* Whether a Cast through `via` gives what the direct one does. Such a pair must not stay: where a
 * subgraph reads its result, ONNX Runtime removes it and leaves the subgraph without a value. */
static bool casts_alike(Dtype from, Dtype via, Dtype to)
{
    if (!dtype_is_number(from) || !dtype_is_number(via))
        return false;
    if (dtype_is_float(from))
        return keeps_precision(via, from) && (via == F32 || dtype_is_number(to));
    return to == from && (from == BOOL || dtype_bits(via) > dtype_bits(from));
}

/* Reshape, Transpose or Cast of another of its kind reads that one's input instead. */
bool shorten_chain(Rewriter *rw)
{
    Node *node = rw->root, *inner = input(node, 0) ? input(node, 0)->producer : NULL;
    if (!inner)
        return false;
    Value *x = input(inner, 0);
    int64_t first[MAX_RANK], second[MAX_RANK];
    if (node->op == OP_Transpose && inner->op == OP_Transpose &&
        perm_of((Call){.node = inner}, first) && perm_of((Call){.node = node}, second) &&
        x->type.rank > 0) {
        for (int i = 0; i < x->type.rank; i++)
            second[i] = first[second[i]];
        set_attr(node, (Attr)LIST(perm, ((Int64s){.at = second, .count = (size_t)x->type.rank})));
    } else if (!(node->op == OP_Reshape && input(node, 1) && op_is(inner->op, RESHAPES) &&
                 reshapes_alike(node, x)) &&
               !(node->op == OP_Cast && inner->op == OP_Cast &&
                 casts_alike(x->type.dtype, output(inner, 0)->type.dtype,
                             output(node, 0)->type.dtype))) {
        return false;
    }
    set_input(node, 0, x);
    erase_if_dead(inner);
    return true;
}

/* transpose(norm(transpose(x)))  =>  norm(x), if the norm is over a last axis that neither moves */
bool cancel_transposes(Rewriter *rw)
{
    Node *outer = rw->root, *norm = outer->op == OP_Transpose ? input(outer, 0)->producer : NULL;
    if (!norm || !op_is(norm->op, NORMALIZES) || *op_domain(norm->op) || norm->output_count > 1 ||
        sole_reader(output(norm, 0)) != outer)
        return false;
    const Node *inner = made_by(input(norm, 0), OP_Transpose);
    int64_t first[MAX_RANK], second[MAX_RANK];
    int last = input(norm, 0)->type.rank - 1;
    if (!inner || last < 0 || !perm_of((Call){.node = inner}, first) ||
        !perm_of((Call){.node = outer}, second) || axis_of((Call){.node = norm}, -1) != last ||
        first[last] != last || input(norm, 1)->type.rank != 1 ||
        (input(norm, 2) && input(norm, 2)->type.rank != 1))
        return false;
    for (int i = 0; i <= last; i++)
        if (first[second[i]] != i)
            return false;
    return replace(
        output(outer, 0),
        emit(rw, norm->op, IN(input(inner, 0), input(norm, 1), input(norm, 2)), norm->attrs));
}
