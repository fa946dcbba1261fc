/* Reads the spelling in which each token is repeated k times, and each of those n * k *rows*
 * gathers its expert's weights from a stack. It goes backwards from the sum over k.
 *
 * Reshapes keep the order of rows, so they are skipped. Every other node is checked to act on one
 * row at a time. */
#include "passes/moe/mixture.h"

#include "shapes/infer.h"
#include "weights/rearrange.h"

#include <math.h>

typedef struct Reader {
    Rewriter *rw;
    Mixture *mixture;
    Nodes nodes; /* those that compute on experts' weights */
} Reader;

static Node *take(Reader *reader, const Value *value, Op op)
{
    Node *node = made_by(value, op);
    if (node)
        PUSH(reader->rw->arena, &reader->nodes, node);
    return node;
}

static bool is_reshaped(const Value *value)
{
    return value->producer && op_is(value->producer->op, RESHAPES);
}

static Value *unreshaped(Value *value)
{
    while (is_reshaped(value))
        value = input(value->producer, 0);
    return value;
}

static Value *take_reshapes(Reader *reader, Value *value)
{
    while (is_reshaped(value))
        value = input(take(reader, value, value->producer->op), 0);
    return value;
}

static bool is_matrix(const Value *value, int64_t columns)
{
    return value->type.rank == 2 && dim_is(last_dim(value), columns);
}

/* Skips a Clip that keeps every index that a TopK can give. */
static Value *choices_behind(Value *indices)
{
    const Node *clip = made_by(unreshaped(indices), OP_Clip);
    const Node *top = clip ? made_by(unreshaped(input(clip, 0)), OP_TopK) : NULL;
    int axis = top ? axis_of((Call){.node = top}, -1) : -1;
    double low, high;
    if (axis < 0 || !scalar_of(input(clip, 1), &low) || !scalar_of(input(clip, 2), &high))
        return unreshaped(indices);
    Dim experts = input(top, 0)->type.dims[axis];
    bool keeps_all = low <= 0 && dim_is_number(experts) && (double)experts.constant <= high + 1;
    return unreshaped(keeps_all ? input(clip, 0) : indices);
}

/* ---- Linear layers ---- */

/* The constant of which `value` has one slice for each row, or NULL. All such lookups of a mixture
 * must go by the same choices. */
static const Tensor *take_lookup(Reader *reader, const Value *value, int rank, Value **source)
{
    const Node *node = value->producer;
    if (!node || (node->op != OP_Gather && node->op != OP_GatherND))
        return NULL;
    Value *stack = input(node, 0), *indices = input(node, 1), *choices = choices_behind(indices);
    bool is_by_rows = node->op == OP_Gather
                          ? axis_of((Call){.node = node}, 0) == 0 && indices->type.rank == 1
                          : attr_int(node, "batch_dims", 0) == 0 && is_matrix(indices, 1);
    const Node *transpose = made_by(stack, OP_Transpose);
    *source = transpose ? input(transpose, 0) : stack;
    const Tensor *tensor = constant_of(*source);
    int64_t perm[MAX_RANK];
    if (!is_by_rows || !tensor || tensor->rank != rank || tensor_count(tensor) == 0 ||
        (transpose && !perm_of((Call){.node = transpose}, perm)) ||
        (reader->mixture->choices && reader->mixture->choices != choices))
        return NULL;
    reader->mixture->choices = choices;
    take(reader, value, node->op);
    return transpose ? tensor_transpose(&reader->rw->model->arena, tensor, perm) : tensor;
}

/* weights @ column, or row @ weights. Returns the rows that it multiplies, or NULL. */
static Value *take_product(Reader *reader, Value *y, Stack *stack)
{
    const Node *matmul = take(reader, take_reshapes(reader, y), OP_MatMul);
    for (int side = 0; matmul && side < 2; side++) {
        Value *x = input(matmul, 1 - side);
        if (x->type.rank != 3 || !dim_is(x->type.dims[2 - side], 1))
            continue;
        const Tensor *weight = take_lookup(reader, input(matmul, side), 3, &stack->source);
        if (!weight)
            continue;
        stack->product = matmul;
        stack->weight = side ? tensor_matrix_transpose(&reader->rw->model->arena, weight) : weight;
        return x;
    }
    return NULL;
}

static Value *take_linear(Reader *reader, Value *y, Stack *stack)
{
    *stack = (Stack){0};
    y = take_reshapes(reader, y);
    const Node *add = take(reader, y, OP_Add);
    if (!add)
        return take_product(reader, y, stack);
    for (int side = 0; side < 2; side++) {
        Value *source;
        Value *product = input(add, 1 - side);
        const Tensor *bias = take_lookup(reader, input(add, side), 2, &source);
        Value *x = bias ? take_product(reader, product, stack) : NULL;
        if (x && is_matrix(product, bias->dims[1]) && bias->dims[0] == stack->weight->dims[0] &&
            bias->dims[1] == stack->weight->dims[1]) {
            stack->bias = bias;
            return x;
        }
    }
    return NULL;
}

/* ---- Gate and up ---- */

/* The matrix of which `y` is some columns; `y` itself if it is not cut from one. */
static Value *take_columns(Reader *reader, Value *y, Part *part)
{
    const Node *node = y->producer;
    Slicing slicing;
    part->first = 0;
    part->step = 1;
    if (made_by(y, OP_Split) && axis_of((Call){.node = node}, 0) == 1) {
        for (int i = 0; output(node, i) != y; i++) {
            if (!output(node, i) || !dim_is_number(last_dim(output(node, i))))
                return y;
            part->first += last_dim(output(node, i)).constant;
        }
    } else if (made_by(y, OP_Slice) && slicing_of((Call){.node = node}, &slicing) &&
               slicing.axes == axis_bit(1) && dim_is_number(slicing.start[1])) {
        part->first = slicing.start[1].constant;
        part->step = slicing.step[1];
    } else {
        return y;
    }
    return input(take(reader, y, node->op), 0);
}

/* Returns the rows that its stack multiplies, or NULL. */
static Value *take_part(Reader *reader, Value *y, Part *part)
{
    part->count = reader->mixture->down.weight->dims[2];
    if (!is_matrix(y, part->count))
        return NULL;
    Value *whole = take_columns(reader, y, part), *x = take_linear(reader, whole, &part->stack);
    const Tensor *down = reader->mixture->down.weight, *weight = part->stack.weight;
    return x && is_matrix(whole, weight->dims[1]) && weight->dims[0] == down->dims[0] &&
                   weight->dims[2] == down->dims[1]
               ? unreshaped(x)
               : NULL;
}

/* What is clipped. A bound that is not constant becomes NaN, and so equals no other. */
static Value *take_clip(Reader *reader, Value *y, double *low, double *high)
{
    *low = -INFINITY;
    *high = INFINITY;
    const Node *clip = take(reader, y, OP_Clip);
    if (!clip)
        return y;
    if (input(clip, 1) && !scalar_of(input(clip, 1), low))
        *low = NAN;
    if (input(clip, 2) && !scalar_of(input(clip, 2), high))
        *high = NAN;
    return input(clip, 0);
}

static Value *take_beta(Reader *reader, Value *y)
{
    const Node *add = made_by(y, OP_Add);
    for (int side = 0; add && side < 2; side++)
        if (scalar_of(input(add, side), &reader->mixture->swiglu.beta))
            return input(take(reader, y, OP_Add), 1 - side);
    return y;
}

/* Returns the rows that gate and up multiply, or NULL. */
static Value *take_swiglu(Reader *reader, Value *y)
{
    Mixture *mixture = reader->mixture;
    const Node *mul = take(reader, take_reshapes(reader, y), OP_Mul);
    for (int side = 0; mul && side < 2; side++) {
        const Node *swish = input(mul, side)->producer;
        if (!swish || (swish->op != OP_QuickGelu && swish->op != OP_Swish))
            continue;
        take(reader, input(mul, side), swish->op);
        double gate_low, up_low, up_high;
        SwiGlu *swiglu = &mixture->swiglu;
        swiglu->alpha = attr_float(swish, "alpha", swish->op == OP_Swish ? 1 : 1.702F);
        Value *gate = take_clip(reader, input(swish, 0), &gate_low, &swiglu->limit);
        Value *up = take_clip(reader, take_beta(reader, input(mul, 1 - side)), &up_low, &up_high);
        if (gate_low != -INFINITY || up_high != swiglu->limit || up_low != -up_high || up_high <= 0)
            return NULL;
        Value *x = take_part(reader, gate, &mixture->gate);
        return x && x == take_part(reader, up, &mixture->up) &&
                       !mixture->gate.stack.bias == !mixture->up.stack.bias
                   ? x
                   : NULL;
    }
    return NULL;
}

/* ---- The tokens and their shares ---- */

/* The tokens of which `rows` has k copies each, or NULL. */
static Value *repeated_tokens(const Mixture *mixture, Value *rows)
{
    Dim n = dim_div(element_count(mixture->choices), dim_of(mixture->k));
    Dim hidden = dim_of(mixture->down.weight->dims[1]);
    if (mixture->k == 1)
        return dim_equal(element_count(rows), dim_mul(n, hidden)) ? rows : NULL;
    const Node *node = rows->producer;
    if (!node || (node->op != OP_Expand && node->op != OP_Tile && node->op != OP_Concat))
        return NULL;
    for (int i = 1; node->op == OP_Concat && i < node->input_count; i++)
        if (input(node, i) != input(node, 0))
            return NULL;
    return has_shape(rows, 3, (Dim[]){n, dim_of(mixture->k), hidden}) &&
                   has_shape(input(node, 0), 3, (Dim[]){n, dim_of(1), hidden})
               ? input(node, 0)
               : NULL;
}

/* Whether `shares` has one element for each row of `results`, given that there are as many. */
static bool scales_rows(const Value *shares, const Value *results, int64_t hidden)
{
    int rank = results->type.rank;
    return rank >= 2 && shares->type.rank == rank && dim_is(last_dim(shares), 1) &&
           dim_is(last_dim(results), hidden) &&
           dims_equal(shares->type.dims + 1, results->type.dims + 1, rank - 2);
}

static bool has_outside_reader(const Reader *reader)
{
    EACH (node, reader->nodes) {
        for (int i = 0; i < (*node)->output_count; i++) {
            for (const Use *use = output(*node, i) ? output(*node, i)->uses : NULL; use;
                 use = use->next) {
                bool is_inside = use->node == reader->rw->root;
                EACH (other, reader->nodes)
                    is_inside |= use->node == *other;
                if (!is_inside)
                    return true;
            }
        }
    }
    return false;
}

/* From here on it is known to be a mixture, so a failure has a reason. */
static bool read_experts(Reader *reader, Value *hidden, Value *shares, const Value *results)
{
    Rewriter *rw = reader->rw;
    Mixture *mixture = reader->mixture;
    const Value *summed = input(rw->root, 0);
    int64_t width = mixture->down.weight->dims[1];
    mixture->shares = unreshaped(shares);
    if (mixture->choices->type.rank < 1 || !dim_is(last_dim(mixture->choices), mixture->k) ||
        !dim_is(last_dim(summed), width) || !same_shape(mixture->shares, mixture->choices) ||
        !scales_rows(shares, results, width))
        return decline(rw, "it does not have one routing weight for each choice of a TopK");
    Value *rows = take_swiglu(reader, hidden);
    if (!rows)
        return decline(rw, "its experts are not SwiGLU, the only gated kind that MoE has");
    mixture->x = repeated_tokens(mixture, rows);
    if (!mixture->x)
        return decline(rw, "its experts do not all get the token itself");
    if (has_outside_reader(reader))
        return decline(rw, "a value inside its experts is needed elsewhere");
    return true;
}

bool read_gathered_mixture(Rewriter *rw, Mixture *mixture)
{
    const Node *sum = rw->root;
    unsigned axes;
    if (sum->op != OP_ReduceSum || input(sum, 0)->type.rank != 3 ||
        !reduced_axes((Call){.node = sum}, &axes) || axes != axis_bit(1) ||
        !dim_is_number(input(sum, 0)->type.dims[1]))
        return false;
    for (int side = 0; side < 2; side++) {
        *mixture = (Mixture){.k = input(sum, 0)->type.dims[1].constant};
        Reader reader = {.rw = rw, .mixture = mixture};
        const Node *mul = take(&reader, take_reshapes(&reader, input(sum, 0)), OP_Mul);
        Value *hidden = mul ? take_linear(&reader, input(mul, side), &mixture->down) : NULL;
        if (hidden)
            return read_experts(&reader, hidden, input(mul, 1 - side), input(mul, side));
    }
    return false;
}
