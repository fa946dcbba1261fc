/* How exporters spell constants, slices and arithmetic on indices. */
#include "passes/moe/reader.h"

#include "base/text.h"
#include "eval/evaluate.h"
#include "weights/convert.h"

#include <math.h>

enum { DEEPEST = 12 }; /* nodes, in a function of indices */

static bool fill_of_tensor(const Tensor *tensor, double *fill)
{
    enum { LARGEST_FILL = 1 << 16 };
    Array array = {0};
    bool is_fill = dtype_is_number(tensor->dtype) && tensor->rank <= MAX_RANK && tensor->size &&
                   tensor_count(tensor) <= LARGEST_FILL &&
                   array_load(&array, tensor, &(Error){.message = ""});
    if (is_fill)
        *fill = array_real(&array, 0);
    for (int64_t i = 1; is_fill && i < array.count; i++)
        is_fill = array_real(&array, i) == *fill;
    array_free(&array);
    return is_fill;
}

bool fill_of(Value *value, double *fill)
{
    value = before_casts(value);
    if (made_by(value, OP_Expand))
        return fill_of(input(value->producer, 0), fill);
    if (!made_by(value, OP_ConstantOfShape))
        return constant_of(value) && fill_of_tensor(constant_of(value), fill);
    const Attr *given = find_attr(value->producer, "value", ATTR_TENSOR);
    *fill = 0;
    return !given || fill_of_tensor(given->tensor, fill);
}

bool is_filled_with(Value *value, double fill)
{
    double actual;
    return fill_of(value, &actual) && actual == fill;
}

/* Where along `axis` an output of a Split starts, if it has one element there. Else -1. */
static int64_t place_in_split(const Value *value, int axis)
{
    for (int i = 0;; i++) {
        const Value *piece = output(value->producer, i);
        if (!piece || piece->type.rank <= axis || !dim_is(piece->type.dims[axis], 1))
            return -1;
        if (piece == value)
            return i;
    }
}

Value *sliced_from(Value *value, int axis, int64_t *index)
{
    const Node *node = value->producer;
    Value *whole = node ? input(node, 0) : NULL;
    int64_t wrapped = axis;
    Slicing slicing;
    double number;
    if (!whole || !wrap_axis(&wrapped, MAX(whole->type.rank, 0)))
        return NULL;
    *index = -1;
    if (node->op == OP_Slice && slicing_of((Call){.node = node}, &slicing) &&
        slicing.axes == axis_bit(wrapped) && dim_is(slicing.count[wrapped], 1) &&
        dim_is_number(slicing.start[wrapped]))
        *index = slicing.start[wrapped].constant;
    else if (node->op == OP_Split && axis_of((Call){.node = node}, 0) == wrapped)
        *index = place_in_split(value, (int)wrapped);
    else if (node->op == OP_Gather && axis_of((Call){.node = node}, 0) == wrapped &&
             scalar_of(input(node, 1), &number) && number >= 0 && number < INT32_MAX)
        *index = (int64_t)number;
    return *index < 0 ? NULL : whole;
}

Value *gathered_from(const Value *value, Value **indices)
{
    const Node *node = value->producer;
    if (!node || (node->op != OP_Gather && node->op != OP_GatherND))
        return NULL;
    *indices = input(node, 1);
    bool takes_slices = node->op == OP_Gather
                            ? axis_of((Call){.node = node}, 0) == 0 && (*indices)->type.rank == 1
                            : attr_int(node, "batch_dims", 0) == 0 && (*indices)->type.rank == 2 &&
                                  dim_is(last_dim(*indices), 1);
    return takes_slices ? input(node, 0) : NULL;
}

/* ---- Elementwise functions ---- */

static bool is_scalar(const Value *value)
{
    return constant_of(value) && dtype_is_number(value->type.dtype) && value->type.rank <= 1 &&
           tensor_count(constant_of(value)) == 1;
}

static bool is_step(const Node *node)
{
    return node && op_is(node->op, MAPS | BROADCASTS) && can_evaluate(node->op);
}

/* False if a second argument turns up. */
static bool find_argument(Value *value, int steps, Value **argument)
{
    if (!value || is_scalar(value))
        return true;
    if (!is_step(value->producer) || !steps) {
        bool is_the_only_one = !*argument || *argument == value;
        *argument = value;
        return is_the_only_one;
    }
    for (int i = 0; i < value->producer->input_count; i++)
        if (!find_argument(input(value->producer, i), steps - 1, argument))
            return false;
    return true;
}

Value *argument_of(Value *value)
{
    Value *argument = NULL;
    return find_argument(value, DEEPEST, &argument) && argument ? argument : value;
}

/* Call array_free() on `out` whatever the outcome. */
static bool compute(const Value *value, const Value *argument, Int64s at, Array *out)
{
    if (value == argument) {
        *out = (Array){.dtype = value->type.dtype, .rank = 1, .dims = {(int64_t)at.count}};
        if (out->dtype != I64 || array_allocate(out, MAX_ARRAY) != EVALUATED)
            return false;
        for (size_t i = 0; i < at.count; i++)
            out->at[i].i = at.at[i];
        return true;
    }
    if (is_scalar(value))
        return array_load(out, value->tensor, &(Error){.message = ""});
    enum { MOST_OPERANDS = 3 };
    const Node *node = value->producer;
    Array operands[MOST_OPERANDS] = {0};
    const Array *given[MOST_OPERANDS] = {NULL};
    bool ok = node->input_count <= MOST_OPERANDS;
    for (int i = 0; ok && i < node->input_count; i++) {
        given[i] = input(node, i) ? &operands[i] : NULL;
        ok = !given[i] || compute(input(node, i), argument, at, &operands[i]);
    }
    ok = ok && evaluate(node, given, 0, MAX_ARRAY, out) == EVALUATED;
    for (int i = 0; i < MOST_OPERANDS; i++)
        array_free(&operands[i]);
    return ok;
}

bool divides_by(Value *value, int64_t divisor, Int64s arguments)
{
    Array results = {0};
    bool holds = compute(value, argument_of(value), arguments, &results) &&
                 results.count == (int64_t)arguments.count;
    for (size_t i = 0; holds && i < arguments.count; i++) {
        int64_t quotient = arguments.at[i] / divisor;
        holds = array_real(&results, (int64_t)i) == (double)quotient;
    }
    array_free(&results);
    return holds;
}

/* ---- Choices ---- */

const Node *top_k_behind(const Value *choices)
{
    const Node *top = made_by(choices, OP_TopK);
    return top && choices == output(top, 1) && choices->type.rank > 0 &&
                   axis_of((Call){.node = top}, -1) == choices->type.rank - 1 &&
                   dim_is_number(last_dim(input(top, 0))) && dim_is_number(last_dim(choices))
               ? top
               : NULL;
}

bool is_index_below(Value *indices, int64_t limit)
{
    indices = unreshaped(indices);
    const Node *node = indices->producer;
    if (top_k_behind(indices))
        return last_dim(input(node, 0)).constant <= limit;
    if (made_by(indices, OP_Concat)) {
        for (int i = 0; i < node->input_count; i++)
            if (!input(node, i) || made_by(unreshaped(input(node, i)), OP_Concat) ||
                !is_index_below(input(node, i), limit))
                return false;
        return true;
    }
    if (!node || !is_onnx_domain(node->domain) || !equals(node->type, "ArgMax") || !input(node, 0))
        return false;
    int axis = axis_of((Call){.node = node}, 0);
    return axis >= 0 && dim_at_most(input(node, 0)->type.dims[axis], dim_of(limit));
}

bool read_dense_shares(Value *dense, Value **choices, Value **shares, Op *squash)
{
    int last = dense->type.rank - 1;
    const Node *outer = uncast(dense)->producer;
    bool is_squashed =
        outer && (outer->op == OP_Sigmoid ||
                  (outer->op == OP_Softmax && axis_of((Call){.node = outer}, 1) == last &&
                   find_attr(outer, "axis", ATTR_INT)));
    const Node *scatter =
        made_by(uncast(is_squashed ? input(outer, 0) : dense), OP_ScatterElements);
    double fill;
    if (!scatter || !fill_of(input(scatter, 0), &fill) ||
        !(is_squashed ? is_mask_fill(fill) || fill == -INFINITY : fill == 0) ||
        !same_shape(output(scatter, 0), dense) || axis_of((Call){.node = scatter}, 0) != last ||
        !equals(attr_string(scatter, "reduction", "none"), "none"))
        return false;
    *choices = input(scatter, 1);
    *shares = input(scatter, 2);
    *squash = is_squashed ? outer->op : OP_UNKNOWN;
    const Node *top = top_k_behind(*choices);
    return top && same_shape(input(top, 0), dense);
}

Value *unexpanded(Value *value)
{
    return made_by(value, OP_Expand) ? input(value->producer, 0) : value;
}
