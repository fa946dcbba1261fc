#include "attention/heads.h"

#include "shapes/call.h"

#include <math.h>
#include <string.h>

HeadView view_heads(Value *x, int64_t heads, bool is_transposed)
{
    const Dim *last_two = x->type.dims + x->type.rank - 2;
    HeadView view = {.value = x, .order = {OF_BATCH, OF_HEADS, OF_TOKENS, OF_CHANNELS}};
    if (is_transposed) {
        view.order[2] = OF_CHANNELS;
        view.order[3] = OF_TOKENS;
    }
    view.sizes[OF_BATCH] = x->type.rank == HEAD_AXES ? x->type.dims[0] : dim_unknown();
    view.sizes[OF_HEADS] = dim_of(heads);
    view.sizes[view.order[2]] = last_two[0];
    view.sizes[view.order[3]] = last_two[1];
    return view;
}

/* Axis i of the value holds order[starts[i]] up to order[starts[i + 1]]. The first axis has what
 * the others leave, so its size need not be known. */
static bool group_axes(HeadView view, int starts[MAX_RANK + 1])
{
    const Type *type = &view.value->type;
    int next = HEAD_AXES;
    if (type->rank < 1)
        return false;
    starts[0] = 0;
    starts[type->rank] = next;
    for (int axis = type->rank - 1; axis > 0; axis--) {
        Dim size = dim_of(1);
        if (next > 0 && dim_equal(view.sizes[view.order[next - 1]], type->dims[axis]))
            size = view.sizes[view.order[--next]];
        while (!dim_equal(size, type->dims[axis])) {
            if (next == 0)
                return false;
            size = dim_mul(size, view.sizes[view.order[--next]]);
        }
        starts[axis] = next;
    }
    return true;
}

static bool is_a_view(HeadView view)
{
    int starts[MAX_RANK + 1], rank = view.value->type.rank;
    bool holds = (rank == HEAD_AXES || (rank == HEAD_AXES - 1 && view.order[0] == OF_BATCH &&
                                        view.order[1] == OF_HEADS)) &&
                 group_axes(view, starts);
    for (int axis = 1; holds && axis < rank; axis++)
        holds = starts[axis] == axis + HEAD_AXES - rank;
    return holds;
}

static bool step_over_transpose(HeadView *view, const Node *transpose)
{
    int starts[MAX_RANK + 1], rank = view->value->type.rank, count = 0;
    int64_t perm[MAX_RANK];
    HeadAxis order[HEAD_AXES];
    if (!perm_of((Call){.node = transpose}, perm) || !group_axes(*view, starts))
        return false;
    for (int from = 0; from < rank; from++)
        for (int to = 0; to < rank; to++)
            for (int i = starts[to]; perm[to] == from && i < starts[to + 1]; i++)
                order[count++] = view->order[i];
    memcpy(view->order, order, sizeof order);
    return true;
}

static bool keeps_elements(const Node *node)
{
    if (node->op == OP_Cast)
        return dtype_is_float(input(node, 0)->type.dtype) &&
               keeps_precision(output(node, 0)->type.dtype, input(node, 0)->type.dtype);
    return node->op == OP_Transpose || op_is(node->op, RESHAPES);
}

HeadView earliest_view(HeadView view)
{
    HeadView earliest = view;
    for (const Node *node = view.value->producer; node && keeps_elements(node);
         node = view.value->producer) {
        if (node->op == OP_Transpose && !step_over_transpose(&view, node))
            break;
        view.value = input(node, 0);
        if (is_a_view(view))
            earliest = view;
    }
    return earliest;
}

bool has_order(HeadView view, const HeadAxis order[HEAD_AXES])
{
    return memcmp(view.order, order, sizeof view.order) == 0;
}

Value *scaled_operand(const Node *scaling)
{
    return input(scaling, constant_of(input(scaling, 0)) ? 1 : 0);
}

static bool read_scaling(const Node *node, double *factor)
{
    if (node->op != OP_Mul && node->op != OP_Div)
        return false;
    const Value *x = scaled_operand(node);
    bool is_first = x == input(node, 0);
    if (!scalar_of(input(node, is_first ? 1 : 0), factor) || !(*factor > 0) || isinf(*factor) ||
        x->type.rank != output(node, 0)->type.rank || (node->op == OP_Div && !is_first))
        return false;
    if (node->op == OP_Div)
        *factor = 1 / *factor;
    return true;
}

static bool is_read_once_by(const Value *x, const Node *reader)
{
    return sole_reader(x) == reader && input(reader, 0) != input(reader, 1);
}

void find_scalings(const Value *x, const Node *reader, Arena *arena, Scalings *scalings)
{
    while (x->producer && is_read_once_by(x, reader)) {
        Node *node = x->producer;
        double factor;
        if (read_scaling(node, &factor)) {
            PUSH(arena, &scalings->nodes, node);
            scalings->factor *= factor;
            x = scaled_operand(node);
        } else if (keeps_elements(node)) {
            x = input(node, 0);
        } else {
            return;
        }
        reader = node;
    }
}
