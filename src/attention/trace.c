#include "attention/trace.h"

#include "attention/program.h"
#include "eval/evaluate.h"
#include "shapes/infer.h"

#include <stdlib.h>
#include <string.h>

enum { WIDEST_FRONTIER = 16, LONGEST_STRETCH = 128 };

static bool is_rope(Op op)
{
    return op == OP_RotaryEmbedding || op == OP_MsRotaryEmbedding;
}

static bool is_linear(const Decoder *decoder, const Node *node, Dtype precision)
{
    int activations = 0;
    for (int i = 0; i < node->input_count; i++)
        activations += is_activation(decoder, input(node, i));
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

/* Walks back through linear nodes, latest first. The frontier is the activations that the nodes
 * passed so far still need; whenever that is one value, it is a cut. */
Values find_linear_sources(const Decoder *decoder, Value *value, Dtype precision, Arena *arena)
{
    Values cuts = {0};
    Value *frontier[WIDEST_FRONTIER] = {value};
    for (int count = 1, length = 0; count && length < LONGEST_STRETCH; length++) {
        if (count == 1)
            PUSH(arena, &cuts, frontier[0]);
        const Node *latest = NULL;
        for (int i = 0; i < count; i++) {
            const Node *node = frontier[i]->producer;
            if (!node)
                return cuts;
            latest = !latest || node->order > latest->order ? node : latest;
        }
        if (!is_linear(decoder, latest, precision))
            return cuts;
        int kept = 0;
        for (int i = 0; i < count; i++)
            if (frontier[i]->producer != latest)
                frontier[kept++] = frontier[i];
        count = kept;
        for (int i = 0; i < latest->input_count; i++) {
            int at = 0;
            while (at < count && frontier[at] != input(latest, i))
                at++;
            if (at == WIDEST_FRONTIER)
                return cuts;
            if (at == count && is_activation(decoder, input(latest, i)))
                frontier[count++] = input(latest, i);
        }
    }
    return cuts;
}

typedef struct Tracer {
    const Decoder *decoder;
    Trace *trace;
    Arena arena;
    Map arrays; /* by value id */
    VEC(Array *) all;
} Tracer;

static const Array *traced(Tracer *tracer, Value *value);

static Number add_form(Trace *trace, LinearSum form)
{
    if (trace->form_count == trace->form_capacity) {
        trace->form_capacity = MAX(2 * trace->form_capacity, 1024);
        trace->forms = reallocate(trace->forms, trace->form_capacity, sizeof form);
    }
    trace->forms[trace->form_count] = form;
    return (Number){.i = (int64_t)trace->form_count++};
}

/* The factor's number, from 1; 0 if there are too many. */
static int add_factor(Trace *trace, Factor factor, int64_t count)
{
    int i = 0;
    while (i < trace->factor_count &&
           (trace->factors[i].value != factor.value || trace->factors[i].rows != factor.rows))
        i++;
    if (i == (int)COUNT(trace->factors))
        return 0;
    trace->factors[i] = factor;
    trace->factor_counts[i] = count;
    trace->factor_count = MAX(trace->factor_count, i + 1);
    return i + 1;
}

/* *sum += coefficient * factor[factor_index] * form. False if that is no Form. */
static bool add_scaled(LinearSum *sum, const LinearSum *form, double coefficient, int factor,
                       int64_t factor_index)
{
    for (int i = 0; i < form->count; i++) {
        Summand summand = form->summands[i];
        if (sum->count == (int)COUNT(sum->summands) || (factor && summand.factor))
            return false;
        summand.coefficient *= coefficient;
        if (factor) {
            summand.factor = factor;
            summand.factor_index = (int32_t)factor_index;
        }
        sum->summands[sum->count++] = summand;
    }
    return true;
}

/* The shape of a factor on the probe. Symbolic shapes lose track where a table is sliced. */
static bool factor_shape(Tracer *tracer, Value *value, Array *shape)
{
    if (array_of_shape(shape, &value->type, tracer->trace->sizes))
        return true;
    const int64_t *sizes = tracer->trace->sizes;
    Probe probe = {.sizes = {0, sizes[ROLE_BATCH], sizes[ROLE_SEQUENCE], sizes[ROLE_PAST]}};
    const Program *program =
        compile_program(tracer->decoder, value, &tracer->arena, &(Error){.message = ""});
    if (!program || run_program(program, &probe, shape) != EVALUATED)
        return false;
    array_free(shape);
    return true;
}

/* Mul, Div and Neg. */
static bool trace_scaling(Tracer *tracer, const Node *node, Array *out)
{
    Trace *trace = tracer->trace;
    int at = is_activation(tracer->decoder, input(node, 0)) ? 0 : 1, factor = 0;
    const Array *x = traced(tracer, input(node, at));
    Value *other = input(node, 1 - at);
    double scale = -1;
    Array shape;
    int64_t strides[MAX_RANK] = {0};
    if (!x || x->count != out->count)
        return false;
    if (other && !scalar_of(other, &scale)) {
        scale = 1;
        if (!factor_shape(tracer, other, &shape) || !broadcast_strides(&shape, out, strides) ||
            !(factor = add_factor(trace, (Factor){.value = other}, shape.count)))
            return false;
    }
    scale = node->op == OP_Div ? 1 / scale : scale;
    for (int64_t i = 0; i < out->count; i++) {
        LinearSum form = {0};
        if (!add_scaled(&form, &trace->forms[x->at[i].i], scale, factor,
                        factor ? strided_offset(out, strides, i) : 0))
            return false;
        out->at[i] = add_form(trace, form);
    }
    return true;
}

static bool trace_sum(Tracer *tracer, const Node *node, Array *out)
{
    Trace *trace = tracer->trace;
    const Array *a = traced(tracer, input(node, 0)), *b = traced(tracer, input(node, 1));
    if (!a || !b || a->count != out->count || b->count != out->count)
        return false;
    for (int64_t i = 0; i < out->count; i++) {
        LinearSum form = trace->forms[a->at[i].i];
        if (!add_scaled(&form, &trace->forms[b->at[i].i], node->op == OP_Sub ? -1 : 1, 0, 0))
            return false;
        out->at[i] = add_form(trace, form);
    }
    return true;
}

/* The two RotaryEmbedding operators, whose factors are [batch, new, width / 2]. */
static bool trace_rope(Tracer *tracer, const Node *node, Array *out)
{
    Trace *trace = tracer->trace;
    bool is_ms = node->op == OP_MsRotaryEmbedding, interleaved = attr_int(node, "interleaved", 0);
    Value *rows = input(node, is_ms ? 1 : 3), *cos = input(node, is_ms ? 2 : 1),
          *sin = input(node, is_ms ? 3 : 2);
    const Array *x = traced(tracer, input(node, 0));
    if (!x || x->rank < 3 || x->rank > 4 || !dim_is_number(last_dim(cos)) ||
        !dim_equal(last_dim(cos), last_dim(sin)) || attr_float(node, "scale", 1) != 1 ||
        attr_int(node, "is_packed_batching", 0) || (rows && rows->type.rank != 2))
        return false;
    int64_t half = last_dim(cos).constant, sequence = x->dims[x->rank - 2],
            row = x->dims[x->rank - 1];
    int64_t heads = x->rank == 4 ? 1 : attr_int(node, "num_heads", 0);
    int64_t size = heads > 0 ? row / heads : 2 * half,
            width = attr_int(node, "rotary_embedding_dim", 0);
    if (half < 1 || half > row || (width ? width : size) != 2 * half || 2 * half > size ||
        row % size)
        return false;
    int cos_factor =
        add_factor(trace, (Factor){.value = cos, .rows = rows}, x->dims[0] * sequence * half);
    int sin_factor =
        add_factor(trace, (Factor){.value = sin, .rows = rows}, x->dims[0] * sequence * half);

    memcpy(out->at, x->at, (size_t)out->count * sizeof *out->at);
    for (int64_t head = 0; head < out->count; head += size) {
        int64_t token = head / (x->count / x->dims[0]) * sequence + head / row % sequence;
        for (int64_t pair = 0, angle = token * half; pair < half; pair++, angle++) {
            int64_t first = head + (interleaved ? 2 * pair : pair),
                    second = first + (interleaved ? 1 : half);
            const LinearSum *a = &trace->forms[x->at[first].i], *b = &trace->forms[x->at[second].i];
            LinearSum new_a = {0}, new_b = {0};
            if (!add_scaled(&new_a, a, 1, cos_factor, angle) ||
                !add_scaled(&new_a, b, -1, sin_factor, angle) ||
                !add_scaled(&new_b, b, 1, cos_factor, angle) ||
                !add_scaled(&new_b, a, 1, sin_factor, angle))
                return false;
            out->at[first] = add_form(trace, new_a);
            out->at[second] = add_form(trace, new_b);
        }
    }
    return cos_factor && sin_factor;
}

static Array *new_array(Tracer *tracer)
{
    Array *array = NEW(&tracer->arena, Array, 1);
    PUSH(&tracer->arena, &tracer->all, array);
    return array;
}

/* Bounds, axes and indices must follow from the sizes alone. */
static const Array *parameter(Tracer *tracer, const Value *value)
{
    Array *array = new_array(tracer);
    const Tensor *tensor = constant_of(value);
    bool is_loadable = tensor && dtype_is_index(tensor->dtype) && tensor->rank <= MAX_RANK &&
                       tensor_count(tensor) <= MAX_ARRAY;
    return array_of_elements(array, &value->type, tracer->trace->sizes) ||
                   (is_loadable && array_load(array, tensor, &(Error){.message = ""}))
               ? array
               : NULL;
}

static bool trace_movement(Tracer *tracer, const Value *value, Array *out)
{
    const Node *node = value->producer;
    const Array **in = NEW(&tracer->arena, const Array *, (size_t)node->input_count);
    for (int i = 0; i < node->input_count; i++) {
        Value *operand = input(node, i);
        if (operand)
            in[i] = is_activation(tracer->decoder, operand) ? traced(tracer, operand)
                                                            : parameter(tracer, operand);
        if (operand && !in[i])
            return false;
    }
    int result = 0;
    while (output(node, result) != value)
        result++;
    return evaluate(node, in, result, MAX_ARRAY, out) == EVALUATED;
}

/* Every shape on the way must follow from the sizes: a slice that takes all of a small probe, but
 * only part of a real call, has a size that does not. */
static bool trace_value(Tracer *tracer, const Value *value, Array *out)
{
    const Node *node = value->producer;
    if (!array_of_shape(out, &value->type, tracer->trace->sizes) || out->count == 0)
        return false;
    if (only_moves(node->op))
        return trace_movement(tracer, value, out);
    if (array_allocate(out, MAX_ARRAY) != EVALUATED)
        return false;
    if (node->op == OP_Add || node->op == OP_Sub)
        return trace_sum(tracer, node, out);
    return is_rope(node->op) ? trace_rope(tracer, node, out) : trace_scaling(tracer, node, out);
}

static const Array *traced(Tracer *tracer, Value *value)
{
    const Array *known = map_get(&tracer->arrays, &value->id, sizeof value->id);
    if (known)
        return known;
    if (value->producer->op == OP_Cast)
        return traced(tracer, input(value->producer, 0));
    Array *array = new_array(tracer);
    if (!trace_value(tracer, value, array))
        return NULL;
    return *map_slot(&tracer->arrays, &value->id, sizeof value->id) = array;
}

bool trace_between(const Decoder *decoder, Value *source, Value *result, Trace *trace)
{
    *trace = (Trace){0};
    choose_sizes(decoder, 2, 3, 2, trace->sizes);
    Tracer tracer = {.decoder = decoder, .trace = trace, .arrays = {.arena = &tracer.arena}};
    Array *start = new_array(&tracer);
    const Array *end = NULL;
    if (array_of_shape(start, &source->type, trace->sizes) && start->count &&
        dtype_is_float(start->dtype) && array_allocate(start, MAX_ARRAY) == EVALUATED) {
        for (int32_t i = 0; i < start->count; i++)
            start->at[i] = add_form(trace, (LinearSum){.count = 1, .summands = {{1, i}}});
        *map_slot(&tracer.arrays, &source->id, sizeof source->id) = start;
        end = traced(&tracer, result);
    }
    trace->source = *start;
    trace->source.at = NULL;
    if (end)
        trace->result = *end;
    EACH (array, tracer.all)
        if (*array != end)
            array_free(*array);
    arena_free(&tracer.arena);
    return end;
}

void trace_free(Trace *trace)
{
    array_free(&trace->result);
    free(trace->forms);
}
