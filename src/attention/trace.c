/* A traced array holds, in place of each number, the index of a LinearSum. Operators that only move
 * elements are thus left to the evaluator, and only the arithmetic ones have rules here. See
 * trace.h for an example. */
#include "attention/trace.h"

#include "attention/program.h"
#include "eval/evaluate.h"
#include "model/rope_inputs.h"
#include "shapes/infer.h"

#include <stdlib.h>
#include <string.h>

/* These bound the search in odd graphs. RoPE needs a frontier of a few values, and some dozens of
 * nodes. */
enum { WIDEST_FRONTIER = 16, LONGEST_STRETCH = 128 };

/* The one probe of a trace. No size is 1, which would hide an axis that is broadcast, dropped or
 * swapped with another. The new tokens differ in number from the rows, from the past and from the
 * total, which catches a layout that takes one of those axes for theirs. It is small, since every
 * element gets a LinearSum. */
static const ProbeSizes trace_sizes = {.batch = 2, .new_tokens = 3, .past = 2};

/* Finding where a trace may start. */

static bool is_rope(Op op)
{
    return op == OP_RotaryEmbedding || op == OP_MsRotaryEmbedding;
}

/* Whether the node is linear in the activations that it reads, and trace_value() covers it. */
static bool is_linear(const Decoder *decoder, const Node *node, Dtype precision)
{
    int activations = 0;
    for (int i = 0; i < node->input_count; i++)
        if (is_activation(decoder, input(node, i)))
            activations++;
    bool first_only = activations == 1 && is_activation(decoder, input(node, 0));
    double divisor;
    switch (node->op) {
    case OP_Add:
    case OP_Sub:
    case OP_Concat: return activations == node->input_count;
    case OP_Mul: return activations == 1;
    case OP_Div: return first_only && scalar_of(input(node, 1), &divisor);
    case OP_Cast: return keeps_precision(output(node, 0)->type.dtype, precision);
    default: return first_only && (only_moves(node->op) || is_rope(node->op) || node->op == OP_Neg);
    }
}

/* In a walk backwards, the activations that the nodes passed so far still need. */
typedef struct Frontier {
    Value *at[WIDEST_FRONTIER];
    int count;
} Frontier;

/* NULL if one of the values has no producer. */
static const Node *latest_producer(const Frontier *frontier)
{
    const Node *latest = NULL;
    for (int i = 0; i < frontier->count; i++) {
        const Node *node = frontier->at[i]->producer;
        if (!node)
            return NULL;
        if (!latest || node->order > latest->order)
            latest = node;
    }
    return latest;
}

static bool frontier_has(const Frontier *frontier, const Value *value)
{
    for (int i = 0; i < frontier->count; i++)
        if (frontier->at[i] == value)
            return true;
    return false;
}

/* Replaces the node's results with the activations that it reads. False if the frontier is full. */
static bool step_back_over(const Decoder *decoder, Frontier *frontier, const Node *node)
{
    int kept = 0;
    for (int i = 0; i < frontier->count; i++)
        if (frontier->at[i]->producer != node)
            frontier->at[kept++] = frontier->at[i];
    frontier->count = kept;
    for (int i = 0; i < node->input_count; i++) {
        if (frontier_has(frontier, input(node, i)))
            continue;
        if (frontier->count == WIDEST_FRONTIER)
            return false;
        if (is_activation(decoder, input(node, i)))
            frontier->at[frontier->count++] = input(node, i);
    }
    return true;
}

/* Walks back through linear nodes, latest first. Whenever the frontier is one value, every path to
 * `value` goes through that one. */
Values find_linear_sources(const Decoder *decoder, Value *value, Dtype precision, Arena *arena)
{
    Values sources = {0};
    Frontier frontier = {.at = {value}, .count = 1};
    for (int length = 0; length < LONGEST_STRETCH; length++) {
        if (frontier.count == 1)
            PUSH(arena, &sources, frontier.at[0]);
        const Node *node = latest_producer(&frontier);
        if (!node || !is_linear(decoder, node, precision) ||
            !step_back_over(decoder, &frontier, node))
            break;
    }
    return sources;
}

/* Sums. */

/* Returns the element of a traced array that stands for the sum. Earlier sums may move. */
static Number store_sum(Trace *trace, LinearSum sum)
{
    enum { FIRST_CAPACITY = 1024 };
    if (trace->sum_count == trace->sum_capacity) {
        trace->sum_capacity = MAX(2 * trace->sum_capacity, FIRST_CAPACITY);
        trace->sums = reallocate(trace->sums, trace->sum_capacity, sizeof sum);
    }
    trace->sums[trace->sum_count] = sum;
    return (Number){.i = (int64_t)trace->sum_count++};
}

static const LinearSum *sum_of(const Trace *trace, const Array *array, int64_t index)
{
    return &trace->sums[array->at[index].i];
}

/* NULL if there are too many. */
static const TracedFactor *note_factor(Trace *trace, Factor factor, int64_t element_count)
{
    int i = 0;
    while (i < trace->factor_count && !same_factor(trace->factors[i].factor, factor))
        i++;
    if (i == MOST_FACTORS)
        return NULL;
    trace->factors[i] = (TracedFactor){.factor = factor, .element_count = element_count};
    trace->factor_count = MAX(trace->factor_count, i + 1);
    return &trace->factors[i];
}

/* coefficient * factor[factor_index], or the coefficient alone if `factor` is NULL. */
typedef struct Multiplier {
    double coefficient;
    const TracedFactor *factor;
    int64_t factor_index;
} Multiplier;

/* *sum += multiplier * addend. False if that has too many summands, or two factors in one. */
static bool add_scaled(LinearSum *sum, const LinearSum *addend, Multiplier multiplier)
{
    for (int i = 0; i < addend->count; i++) {
        Summand summand = addend->summands[i];
        if (sum->count == MOST_SUMMANDS || (multiplier.factor && summand.factor))
            return false;
        summand.coefficient *= multiplier.coefficient;
        if (multiplier.factor) {
            summand.factor = multiplier.factor;
            summand.factor_index = (int32_t)multiplier.factor_index;
        }
        sum->summands[sum->count++] = summand;
    }
    return true;
}

/* The operators. Each rule fills `out`, and is false if the node cannot be traced. */

typedef struct Tracer {
    const Decoder *decoder;
    Trace *trace;
    Arena arena;
    Map traced;          /* from a value's id to its array */
    VEC(Array *) arrays; /* all of them, to be freed */
} Tracer;

static const Array *traced_array(Tracer *tracer, Value *value);

static Array *new_array(Tracer *tracer)
{
    Array *array = NEW(&tracer->arena, Array, 1);
    PUSH(&tracer->arena, &tracer->arrays, array);
    return array;
}

/* The shape of a factor on the probe. Shape inference loses track where a table is sliced, and then
 * the factor is computed. */
static bool factor_shape(Tracer *tracer, Value *value, Array *shape)
{
    const Probe *probe = &tracer->trace->probe;
    if (array_of_shape(shape, &value->type, probe->sizes))
        return true;
    Error ignored;
    const Program *program = compile_program(tracer->decoder, value, &tracer->arena, &ignored);
    if (!program || run_program(program, probe, shape) != EVALUATED)
        return false;
    array_free(shape);
    return true;
}

/* Neg, Div by a scalar, and Mul by a scalar or a factor. */
static bool trace_scaling(Tracer *tracer, const Node *node, Array *out)
{
    Trace *trace = tracer->trace;
    int at = is_activation(tracer->decoder, input(node, 0)) ? 0 : 1;
    const Array *x = traced_array(tracer, input(node, at));
    if (!x || x->count != out->count)
        return false;

    Value *other = input(node, 1 - at);
    Multiplier multiplier = {.coefficient = 1};
    int64_t factor_strides[MAX_RANK] = {0};
    double scalar;
    if (node->op == OP_Neg) {
        multiplier.coefficient = -1;
    } else if (scalar_of(other, &scalar)) {
        multiplier.coefficient = node->op == OP_Div ? 1 / scalar : scalar;
    } else {
        Array shape;
        if (!factor_shape(tracer, other, &shape) || !broadcast_strides(&shape, out, factor_strides))
            return false;
        multiplier.factor = note_factor(trace, (Factor){.value = other}, shape.count);
        if (!multiplier.factor)
            return false;
    }

    for (int64_t i = 0; i < out->count; i++) {
        if (multiplier.factor)
            multiplier.factor_index = strided_offset(out, factor_strides, i);
        LinearSum sum = {0};
        if (!add_scaled(&sum, sum_of(trace, x, i), multiplier))
            return false;
        out->at[i] = store_sum(trace, sum);
    }
    return true;
}

/* Add and Sub, without broadcasting. */
static bool trace_addition(Tracer *tracer, const Node *node, Array *out)
{
    Trace *trace = tracer->trace;
    const Array *a = traced_array(tracer, input(node, 0));
    const Array *b = traced_array(tracer, input(node, 1));
    if (!a || !b || a->count != out->count || b->count != out->count)
        return false;
    Multiplier sign = {.coefficient = node->op == OP_Sub ? -1 : 1};
    for (int64_t i = 0; i < out->count; i++) {
        LinearSum sum = *sum_of(trace, a, i);
        if (!add_scaled(&sum, sum_of(trace, b, i), sign))
            return false;
        out->at[i] = store_sum(trace, sum);
    }
    return true;
}

/* A RotaryEmbedding of either domain. Its factors are [batch, new, pairs]. */
typedef struct RopeNode {
    Factor cos, sin;
    int64_t pairs, head_size;
    bool interleaved;
} RopeNode;

/* `x` is [batch, heads, new, head size] or [batch, new, heads * head size]. */
static bool read_rope_node(const Node *node, const Array *x, RopeNode *rope)
{
    RopeInputs in = rope_inputs(node);
    Value *positions = in.positions, *cos = in.cos, *sin = in.sin;
    if (x->rank < 3 || x->rank > 4 || !dim_is_number(last_dim(cos)) ||
        !dim_equal(last_dim(cos), last_dim(sin)) || attr_float(node, "scale", 1) != 1 ||
        attr_int(node, "is_packed_batching", 0) || (positions && positions->type.rank != 2))
        return false;

    int64_t pairs = last_dim(cos).constant, last_axis = x->dims[x->rank - 1];
    if (pairs < 1 || pairs > last_axis)
        return false;
    int64_t heads_on_last_axis = x->rank == 4 ? 1 : attr_int(node, "num_heads", 0);
    int64_t head_size = heads_on_last_axis > 0 ? last_axis / heads_on_last_axis : 2 * pairs;
    int64_t rotary_dim = attr_int(node, "rotary_embedding_dim", 0);
    if (rotary_dim == 0)
        rotary_dim = head_size;
    *rope = (RopeNode){.cos = {.value = cos, .rows = positions},
                       .sin = {.value = sin, .rows = positions},
                       .pairs = pairs,
                       .head_size = head_size,
                       .interleaved = attr_int(node, "interleaved", 0)};
    return rotary_dim == 2 * pairs && rotary_dim <= head_size && last_axis % head_size == 0;
}

/* In place, (a, b) becomes (a cos - b sin, b cos + a sin). */
static bool rotate_pair(Trace *trace, Number *a, Number *b, Multiplier cos, Multiplier sin)
{
    const LinearSum *old_a = &trace->sums[a->i], *old_b = &trace->sums[b->i];
    Multiplier minus_sin = sin;
    minus_sin.coefficient = -sin.coefficient;
    LinearSum new_a = {0}, new_b = {0};
    if (!add_scaled(&new_a, old_a, cos) || !add_scaled(&new_a, old_b, minus_sin) ||
        !add_scaled(&new_b, old_b, cos) || !add_scaled(&new_b, old_a, sin))
        return false;
    *a = store_sum(trace, new_a);
    *b = store_sum(trace, new_b);
    return true;
}

static bool trace_rope(Tracer *tracer, const Node *node, Array *out)
{
    Trace *trace = tracer->trace;
    const Array *x = traced_array(tracer, input(node, 0));
    RopeNode rope;
    if (!x || !read_rope_node(node, x, &rope))
        return false;
    int64_t batch = x->dims[0], new_tokens = x->dims[x->rank - 2], last_axis = x->dims[x->rank - 1];
    int64_t factor_size = batch * new_tokens * rope.pairs;
    Multiplier cos = {.coefficient = 1, .factor = note_factor(trace, rope.cos, factor_size)};
    Multiplier sin = {.coefficient = 1, .factor = note_factor(trace, rope.sin, factor_size)};
    if (!cos.factor || !sin.factor)
        return false;

    /* What a partial RoPE leaves out stays as it is copied here. */
    memcpy(out->at, x->at, (size_t)out->count * sizeof *out->at);
    for (int64_t start = 0; start < out->count; start += rope.head_size) {
        Number *head = out->at + start;
        int64_t row = start / (x->count / batch);
        int64_t token = row * new_tokens + start / last_axis % new_tokens;
        for (int64_t pair = 0; pair < rope.pairs; pair++) {
            int64_t first = rope.interleaved ? 2 * pair : pair;
            int64_t second = rope.interleaved ? first + 1 : first + rope.pairs;
            cos.factor_index = sin.factor_index = token * rope.pairs + pair;
            if (!rotate_pair(trace, &head[first], &head[second], cos, sin))
                return false;
        }
    }
    return true;
}

/* The real numbers of an operand such as bounds, axes or indices. NULL unless they are constant, or
 * follow from the sizes alone. */
static const Array *index_operand(Tracer *tracer, const Value *value)
{
    Array *array = new_array(tracer);
    if (array_of_elements(array, &value->type, tracer->trace->probe.sizes))
        return array;
    const Tensor *tensor = constant_of(value);
    bool is_loadable = tensor && dtype_is_index(tensor->dtype) && tensor->rank <= MAX_RANK &&
                       tensor_count(tensor) <= MAX_ARRAY;
    Error ignored;
    return is_loadable && array_load(array, tensor, &ignored) ? array : NULL;
}

static bool trace_movement(Tracer *tracer, const Value *value, Array *out)
{
    const Node *node = value->producer;
    const Array **in = NEW(&tracer->arena, const Array *, (size_t)node->input_count);
    for (int i = 0; i < node->input_count; i++) {
        Value *operand = input(node, i);
        if (!operand)
            continue;
        in[i] = is_activation(tracer->decoder, operand) ? traced_array(tracer, operand)
                                                        : index_operand(tracer, operand);
        if (!in[i])
            return false;
    }
    int result = 0;
    while (output(node, result) != value)
        result++;
    return evaluate(node, in, result, MAX_ARRAY, out) == EVALUATED;
}

/* Every shape on the way must follow from the sizes. That is what lets one small probe stand for
 * all calls: a Slice that takes all of the probe, but only part of a longer call, has a shape that
 * does not. */
static bool trace_value(Tracer *tracer, const Value *value, Array *out)
{
    const Node *node = value->producer;
    if (!array_of_shape(out, &value->type, tracer->trace->probe.sizes) || out->count == 0)
        return false;
    if (only_moves(node->op))
        return trace_movement(tracer, value, out);
    if (array_allocate(out, MAX_ARRAY) != EVALUATED)
        return false;
    if (node->op == OP_Add || node->op == OP_Sub)
        return trace_addition(tracer, node, out);
    if (is_rope(node->op))
        return trace_rope(tracer, node, out);
    return trace_scaling(tracer, node, out);
}

/* Traces each value once. NULL if it cannot be traced. */
static const Array *traced_array(Tracer *tracer, Value *value)
{
    const Array *known = map_get(&tracer->traced, &value->id, sizeof value->id);
    if (known)
        return known;
    if (value->producer->op == OP_Cast)
        return traced_array(tracer, input(value->producer, 0));
    Array *array = new_array(tracer);
    if (!trace_value(tracer, value, array))
        return NULL;
    *map_slot(&tracer->traced, &value->id, sizeof value->id) = array;
    return array;
}

/* Gives each element of the source a symbol of its own. */
static bool trace_source(Tracer *tracer, const Value *source)
{
    Trace *trace = tracer->trace;
    Array *array = new_array(tracer);
    if (!array_of_shape(array, &source->type, trace->probe.sizes) || array->count == 0 ||
        !dtype_is_float(array->dtype))
        return false;
    trace->source = *array;
    if (array_allocate(array, MAX_ARRAY) != EVALUATED)
        return false;
    for (int32_t i = 0; i < array->count; i++) {
        LinearSum symbol = {.count = 1, .summands = {{.coefficient = 1, .source_index = i}}};
        array->at[i] = store_sum(trace, symbol);
    }
    *map_slot(&tracer->traced, &source->id, sizeof source->id) = array;
    return true;
}

bool trace_between(const Decoder *decoder, Value *source, Value *result, Trace *trace)
{
    *trace = (Trace){.probe = make_probe(decoder, trace_sizes)};
    Tracer tracer = {.decoder = decoder, .trace = trace, .traced = {.arena = &tracer.arena}};
    const Array *end = trace_source(&tracer, source) ? traced_array(&tracer, result) : NULL;
    if (end)
        trace->result = *end;
    EACH (array, tracer.arrays)
        if (*array != end)
            array_free(*array);
    arena_free(&tracer.arena);
    return end != NULL;
}

void trace_free(Trace *trace)
{
    array_free(&trace->result);
    free(trace->sums);
}
