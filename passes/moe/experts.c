/* Reads an expert's two linear layers and its activation. A spelling has only to say how it writes
 * a linear layer. */
#include "passes/moe/reader.h"

#include "base/text.h"
#include "model/constant.h"
#include "model/matrix.h"
#include "weights/convert.h"
#include "weights/rearrange.h"
#include "weights/reshape.h"

#include <math.h>

/* ---- Linear layers ---- */

void note_product(Reader *reader, Node *product, Value *weight)
{
    PUSH(reader->rw->arena, &reader->experts.products, product);
    PUSH(reader->rw->arena, &reader->experts.weights, weight);
}

/* As [1, outputs], or NULL if it is no such bias. */
static const Tensor *bias_for(Arena *arena, const Value *value, const Tensor *weight)
{
    const Tensor *bias = constant_of(value);
    int64_t outputs = weight->dims[1];
    return bias && bias->dtype == weight->dtype && bias->rank <= 2 &&
                   dim_is(last_dim(value), outputs) && tensor_count(bias) == outputs
               ? tensor_reshape(arena, bias, 2, (int64_t[]){1, outputs})
               : NULL;
}

Value *read_plain_linear(Reader *reader, Value *y, Stack *stack)
{
    Arena *arena = &reader->rw->model->arena;
    const Node *add = made_by(y, OP_Add);
    int side = add && constant_of(input(add, 0)) ? 1 : 0;
    Node *product = (add ? input(add, side) : y)->producer;
    WeightView view = product ? view_weight(product) : (WeightView){.use = WEIGHT_NONE};
    Matrix matrix;
    if (!product || !read_linear_weight(&view, &matrix) || matrix.rank != 2 || (add && view.bias) ||
        attr_float(product, "alpha", 1) != 1 || attr_float(product, "beta", 1) != 1 ||
        attr_int(product, "transA", 0) || attr_int(product, "transBatchA", 0))
        return NULL;
    const Value *bias = add ? input(add, 1 - side) : view.bias;
    *stack = (Stack){.weight = tensor_stack_of_one(arena, matrix.tensor)};
    stack->bias = bias ? bias_for(arena, bias, stack->weight) : NULL;
    if (bias && !stack->bias)
        return NULL;
    PUSH(arena, &stack->sources, matrix.source);
    note_product(reader, product, matrix.source);
    return input(product, 0);
}

bool join_stacks(Rewriter *rw, const Stack *each, size_t count, Stack *joined)
{
    Arena *arena = &rw->model->arena;
    Tensors weights = {0}, biases = {0};
    *joined = (Stack){0};
    for (const Stack *one = each; one < each + count; one++) {
        PUSH(arena, &joined->sources, one->sources.at[0]);
        PUSH(rw->arena, &weights, one->weight);
        if (one->bias)
            PUSH(rw->arena, &biases, one->bias);
    }
    joined->weight = tensor_concat(arena, weights, 0);
    joined->bias = biases.count == count ? tensor_concat(arena, biases, 0) : NULL;
    return joined->weight && (joined->bias || !biases.count);
}

/* ---- Gate and up ---- */

/* The outputs first, first + step, and so on, of a linear layer. */
typedef struct Part {
    Stack stack;
    const Value *whole;
    int64_t first, step;
} Part;

/* The value of which `y` is some columns; `y` itself if it is not cut from one. */
static Value *find_columns(Value *y, Part *part)
{
    const Node *node = y->producer;
    int last = y->type.rank - 1;
    Slicing slicing;
    int64_t first = 0;
    *part = (Part){.step = 1};
    if (made_by(y, OP_Split) && axis_of((Call){.node = node}, 0) == last) {
        for (int i = 0; output(node, i) != y; i++) {
            if (!output(node, i) || !dim_is_number(last_dim(output(node, i))))
                return y;
            first += last_dim(output(node, i)).constant;
        }
    } else if (made_by(y, OP_Slice) && slicing_of((Call){.node = node}, &slicing) &&
               slicing.axes == axis_bit(last) && dim_is_number(slicing.start[last])) {
        first = slicing.start[last].constant;
        part->step = slicing.step[last];
    } else {
        return y;
    }
    part->first = first;
    return input(node, 0);
}

/* Returns the linear layer's input, or NULL. */
static Value *read_part(Reader *reader, Value *y, Part *part)
{
    const Tensor *down = reader->experts.fc2.weight;
    if (y->type.rank != reader->hidden->type.rank || !dim_is(last_dim(y), down->dims[2]))
        return NULL;
    Value *whole = find_columns(y, part), *x = reader->read_linear(reader, whole, &part->stack);
    const Tensor *weight = part->stack.weight;
    part->whole = whole;
    return x && dim_is(last_dim(whole), weight->dims[1]) && weight->dims[0] == down->dims[0] &&
                   weight->dims[2] == down->dims[1] && weight->dtype == down->dtype
               ? x
               : NULL;
}

/* Output i of the result is output i / count of part i % count. */
static const Tensor *interleaved(Arena *arena, const Part *parts, int count, int64_t width,
                                 bool of_biases)
{
    const Part *last = &parts[count - 1];
    const Tensor *first = of_biases ? parts->stack.bias : parts->stack.weight;
    const Tensor *second = of_biases ? last->stack.bias : last->stack.weight;
    if (!first)
        return NULL;
    bool is_one_layer = parts->whole == last->whole;
    int64_t *rows = NEW(arena, int64_t, (size_t)(count * width));
    for (int64_t i = 0; i < count * width; i++) {
        const Part *part = &parts[i % count];
        rows[i] = part->first + i / count * part->step +
                  (part == parts || is_one_layer ? 0 : first->dims[1]);
    }
    const Tensor *both =
        is_one_layer ? first
                     : tensor_concat(arena, LIST_OF(Tensors, const Tensor *, first, second), 1);
    return tensor_select(arena, both, 1, rows, count * width);
}

/* `values` are the gate and up, or the one input of an activation that is not gated. */
static Value *read_fc1(Reader *reader, Values values)
{
    Arena *arena = &reader->rw->model->arena;
    int count = (int)values.count;
    int64_t width = reader->experts.fc2.weight->dims[2];
    Part parts[2] = {0};
    Value *x = read_part(reader, values.at[0], &parts[0]);
    if (!x || (count == 2 && (x != read_part(reader, values.at[1], &parts[1]) ||
                              !parts[0].stack.bias != !parts[1].stack.bias)))
        return NULL;
    reader->experts.fc1 = (Stack){.sources = parts[0].stack.sources,
                                  .weight = interleaved(arena, parts, count, width, false),
                                  .bias = interleaved(arena, parts, count, width, true)};
    return x;
}

/* ---- Activations ---- */

/* The other operand, if `y` is `op` of a scalar. Else `y`, and the scalar is left as it is. */
static Value *without_scalar(Value *y, Op op, float *scalar)
{
    const Node *node = made_by(y, op);
    double number;
    for (int side = 0; node && node->input_count == 2 && side < 2; side++) {
        if (scalar_of(input(node, side), &number)) {
            *scalar = (float)number;
            return input(node, 1 - side);
        }
    }
    return y;
}

/* What is clipped. A bound that is not constant becomes NaN, and so equals no other. */
static Value *unclipped(Value *y, float *low, float *high)
{
    double bounds[] = {-INFINITY, INFINITY};
    const Node *clip = made_by(y, OP_Clip);
    for (int i = 0; clip && i < 2; i++)
        if (input(clip, i + 1) && !scalar_of(input(clip, i + 1), &bounds[i]))
            bounds[i] = NAN;
    *low = is_mask_fill(bounds[0]) ? -INFINITY : (float)bounds[0];
    *high = (float)bounds[1];
    if (clip)
        return input(clip, 0);
    Value *below = without_scalar(y, OP_Min, high);
    return below == y ? without_scalar(without_scalar(y, OP_Max, low), OP_Min, high)
                      : without_scalar(below, OP_Max, low);
}

/* x * sigmoid(alpha * x). Returns x, or NULL. */
static Value *read_swish(const Node *node, float *alpha)
{
    if (node->op == OP_QuickGelu || node->op == OP_Swish) {
        *alpha = attr_float(node, "alpha", node->op == OP_Swish ? 1 : 1.702F);
        return input(node, 0);
    }
    for (int side = 0; node->op == OP_Mul && side < 2; side++) {
        const Node *sigmoid = made_by(input(node, side), OP_Sigmoid);
        Value *x = input(node, 1 - side);
        *alpha = 1;
        if (sigmoid &&
            (input(sigmoid, 0) == x || without_scalar(input(sigmoid, 0), OP_Mul, alpha) == x))
            return x;
    }
    return NULL;
}

/* An activation that is not gated. Returns its input, or NULL. */
static Value *read_nonlinearity(const Value *y, Activation *activation)
{
    const Node *node = y->producer;
    if (!node || node->op == OP_UNKNOWN)
        return NULL;
    bool squares = (node->op == OP_Pow && scalar_is(input(node, 1), 2)) ||
                   (node->op == OP_Mul && input(node, 0) == input(node, 1));
    const Node *relu = made_by(squares ? input(node, 0) : y, OP_Relu);
    *activation = plain_activation(squares ? ACTIVATION_RELU2 : ACTIVATION_RELU);
    if (relu)
        return input(relu, 0);
    activation->kind = ACTIVATION_GELU;
    if (node->op == OP_FastGelu
            ? !input(node, 1)
            : node->op == OP_Gelu && equals(attr_string(node, "approximate", "none"), "tanh"))
        return input(node, 0);
    activation->kind = ACTIVATION_SILU;
    return read_swish(node, &activation->alpha);
}

static Value *read_gated(Reader *reader, const Value *activated, Value *up)
{
    Activation *activation = &reader->experts.activation;
    Value *gate = read_nonlinearity(activated, activation);
    if (gate && activation->kind == ACTIVATION_GELU) {
        activation->kind = ACTIVATION_GEGLU;
        return read_fc1(reader, IN(gate, up));
    }
    if (!gate || activation->kind != ACTIVATION_SILU)
        return NULL;
    float gate_low, up_low, up_high;
    activation->kind = ACTIVATION_SWIGLU;
    gate = unclipped(gate, &gate_low, &activation->limit);
    up = unclipped(without_scalar(up, OP_Add, &activation->beta), &up_low, &up_high);
    return gate_low == -INFINITY && up_high == activation->limit && up_low == -up_high &&
                   up_high > 0
               ? read_fc1(reader, IN(gate, up))
               : NULL;
}

Value *read_experts(Reader *reader, Value *y)
{
    Activation *activation = &reader->experts.activation;
    reader->hidden = reader->read_linear(reader, y, &reader->experts.fc2);
    if (!reader->hidden)
        return NULL;
    Value *x = read_nonlinearity(reader->hidden, activation);
    if (x)
        return activation->alpha == 1 ? read_fc1(reader, IN(x)) : NULL;
    const Node *mul = made_by(reader->hidden, OP_Mul);
    for (int side = 0; mul && !x && side < 2; side++)
        x = read_gated(reader, input(mul, side), input(mul, 1 - side));
    return x;
}

static void list_operators(Arena *arena, const Value *value, int steps, Strings *names)
{
    const Node *node = value ? value->producer : NULL;
    if (!node || !steps ||
        (node->op != OP_UNKNOWN && !op_is(node->op, MAPS | BROADCASTS | NORMALIZES)))
        return;
    if (!is_among(*names, node->type))
        PUSH(arena, names, node->type);
    for (int i = 0; i < node->input_count; i++)
        list_operators(arena, input(node, i), steps - 1, names);
}

bool decline_activation(const Reader *reader)
{
    enum { DEEPEST = 6 };
    Arena *arena = reader->rw->arena;
    Strings names = {0};
    list_operators(arena, reader->hidden, DEEPEST, &names);
    return decline(reader->rw, "its experts' activation (%s) is not SwiGLU or another that MoE has",
                   names.count ? printable(arena, join(arena, names, ", ")) : "none");
}
