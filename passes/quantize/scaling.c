/* Channel scaling, as in AWQ. A weight's important inputs get larger columns, and so a finer share
 * of each block's grid. The node that makes those inputs divides them by as much, at no cost:
 *
 *     (norm(x) * gain) @ w        =  (norm(x) * (gain / s)) @ (s * w)
 *     (gate * (x @ up)) @ down    =  (gate * (x @ (up / s))) @ (s * down) */
#include "passes/quantize/quantizer.h"

#include "model/projection.h"
#include "shapes/call.h"
#include "weights/convert.h"
#include "weights/scale.h"

#include <math.h>
#include <stdlib.h>

typedef struct Scaler {
    Rewriter *rw;
    Candidate **by_node;   /* by id; NULL for a weight that is read in several places */
    const Value **visited; /* by node id: the last value whose readers were followed there */
} Scaler;

typedef VEC(Candidate *) Readers;

/* ---- Where a factor for each channel can go ---- */

static bool has_channels(const Value *value, int64_t count)
{
    return value && value->type.rank >= 1 && dim_is(value->type.dims[value->type.rank - 1], count);
}

/* Whether scaling the channels of this input scales those of the output alike. */
static bool passes_scales_on(const Use *use, int64_t channels)
{
    const Node *node = use->node;
    if (!has_channels(output(node, 0), channels) || !dtype_is_float(output(node, 0)->type.dtype))
        return false;
    if (node->op == OP_Mul)
        return true;
    if (use_index(use) != 0)
        return false;
    if (node->op == OP_Gather) {
        int axis = axis_of((Call){.node = node}, 0);
        return axis >= 0 && axis < use->value->type.rank - 1;
    }
    return node->op == OP_Cast || node->op == OP_Relu || op_is(node->op, RESHAPES);
}

/* False if anything but such nodes and scalable MatMuls reads the value. To come to a node twice
 * would scale it twice. */
static bool find_readers(Scaler *scaler, const Value *origin, const Value *value, int64_t channels,
                         Readers *readers)
{
    EACH_USE (use, value) {
        const Node *node = use->node;
        if (node && (node->op == OP_Shape || node->op == OP_Size))
            continue;
        if (!node || scaler->visited[node->id] == origin)
            return false;
        scaler->visited[node->id] = origin;
        Candidate *reader = use_index(use) == 0 ? scaler->by_node[node->id] : NULL;
        if (reader && !reader->transposes_x && !reader->input_scales.steps &&
            reader->weight.tensor->dims[1] == channels)
            PUSH(scaler->rw->arena, readers, reader);
        else if (!passes_scales_on(use, channels) ||
                 !find_readers(scaler, origin, output(node, 0), channels, readers))
            return false;
    }
    return true;
}

/* What makes some channels, and takes the division. */
typedef struct Maker {
    Value *result;
    int64_t channels;
    Use *gain, *bias;      /* constant vectors, or NULL */
    Candidate *projection; /* in place of a gain */
} Maker;

static Use *vector_operand(Node *node, int index, int64_t channels)
{
    const Tensor *tensor = constant_of(input(node, index));
    bool is_such =
        tensor && tensor->rank == 1 && tensor->dims[0] == channels && is_convertible(tensor->dtype);
    return is_such ? &node->inputs[index] : NULL;
}

static Use *either_vector_operand(Node *node, int64_t channels)
{
    Use *first = vector_operand(node, 0, channels);
    return first ? first : vector_operand(node, 1, channels);
}

static bool find_projection(Candidate *candidate, Maker *maker)
{
    enum { GEMM_BIAS = 2 };
    WeightView view = view_weight(candidate->node);
    Bias bias = find_bias(&view);
    *maker = (Maker){.result = bias.result,
                     .channels = candidate->weight.tensor->dims[0],
                     .projection = candidate};
    if (bias.value)
        maker->bias = view.bias ? vector_operand(candidate->node, GEMM_BIAS, maker->channels)
                                : either_vector_operand(bias.result->producer, maker->channels);
    return has_channels(maker->result, maker->channels) && (!bias.value || maker->bias);
}

static bool find_maker(const Scaler *scaler, Node *node, Maker *maker)
{
    if (scaler->by_node[node->id])
        return find_projection(scaler->by_node[node->id], maker);
    Value *result = output(node, 0);
    if (!result || result->type.rank < 1 ||
        !dim_is_number(result->type.dims[result->type.rank - 1]))
        return false;
    int64_t channels = result->type.dims[result->type.rank - 1].constant;
    *maker = (Maker){.result = result, .channels = channels};
    int gain;
    switch (node->op) {
    case OP_Mul: maker->gain = either_vector_operand(node, channels); return maker->gain != NULL;
    case OP_LayerNormalization:
    case OP_RMSNormalization:
    case OP_SimplifiedLayerNormalization: gain = 1; break;
    case OP_SkipLayerNormalization:
    case OP_SkipSimplifiedLayerNormalization: gain = 2; break;
    default: return false;
    }
    /* The simplified one's bias is added before it normalizes. */
    bool has_bias = node->op != OP_SkipSimplifiedLayerNormalization && input(node, gain + 1);
    maker->gain = vector_operand(node, gain, channels);
    maker->bias = has_bias ? vector_operand(node, gain + 1, channels) : NULL;
    return maker->gain && (!has_bias || maker->bias);
}

/* ---- Choosing the scales ---- */

static int by_value(const void *a, const void *b)
{
    double left = *(const double *)a, right = *(const double *)b;
    if (left == right)
        return 0;
    return left < right ? -1 : 1;
}

/* An input's error costs moment / s^2 times the square of a step, which grows with the sum of s^2.
 * That is least at s^4 = moment. Error feedback does some of the same work, so a smaller power
 * measures better. */
static bool choose_steps(Rewriter *rw, const Moments *moments, int8_t *steps)
{
    const double power = 0.2;
    size_t channels = (size_t)moments->size;
    float *triangle = read_moments(rw->settings->calibration->statistics, moments, rw->err);
    if (!triangle)
        return false;
    double *sorted = NEW(rw->arena, double, channels);
    for (int64_t i = 0; i < moments->size; i++)
        sorted[i] = triangle[triangle_index(i, i)];
    qsort(sorted, channels, sizeof *sorted, by_value);
    double median = sorted[channels / 2];
    for (int64_t i = 0; i < moments->size; i++) {
        /* Nothing is known of a channel that the data left dead. */
        double moment = triangle[triangle_index(i, i)];
        double ratio = median > 0 && moment > 0 ? moment / median : 1;
        double step = STEPS_PER_OCTAVE * power * log2(ratio);
        steps[i] = (int8_t)round(fmin(fmax(step, LOWEST_STEP), HIGHEST_STEP));
    }
    free(triangle);
    return true;
}

/* ---- Applying them ---- */

static void divide_vector(Rewriter *rw, Use *use, ChannelScales scales)
{
    if (!use)
        return;
    Arena *arena = &rw->model->arena;
    const Value *old = use->value;
    const Tensor *divided =
        tensor_scaled(arena, old->tensor, NULL, channel_factors(scales, -1, arena), old->name);
    if (old->tensor->dtype != F32)
        divided = tensor_convert(arena, divided, old->tensor->dtype, old->name);
    set_input(use->node, use_index(use),
              emit_weight_beside(old, arena_printf(rw->arena, "%s_scaled", old->name), divided));
}

static bool scale_after(Scaler *scaler, Node *node)
{
    Rewriter *rw = scaler->rw;
    Maker maker;
    Readers readers = {0};
    if (!find_maker(scaler, node, &maker) ||
        !find_readers(scaler, maker.result, maker.result, maker.channels, &readers) ||
        !readers.count)
        return true;
    int8_t *steps = NEW(rw->arena, int8_t, (size_t)maker.channels);
    /* Unmeasured steps must still differ from node to node, or equal gains would be stored once. */
    for (int64_t i = 0; i < MIN(maker.channels, 32); i++)
        steps[i] = (int8_t)(node->id >> i & 1);
    if (rw->settings->calibration->statistics && !choose_steps(rw, readers.at[0]->moments, steps))
        return false;
    ChannelScales scales = {.steps = steps, .count = maker.channels};
    EACH (reader, readers)
        (*reader)->input_scales = scales;
    if (maker.projection)
        maker.projection->output_scales = scales;
    divide_vector(rw, maker.gain, scales);
    divide_vector(rw, maker.bias, scales);
    return true;
}

bool scale_channels(Rewriter *rw, Candidates candidates)
{
    size_t nodes = rw->model->nodes.count;
    Scaler scaler = {.rw = rw,
                     .by_node = NEW(rw->arena, Candidate *, nodes),
                     .visited = NEW(rw->arena, const Value *, nodes)};
    Map first_by_name = {.arena = rw->arena};
    EACH (candidate, candidates) {
        Candidate **first =
            (Candidate **)map_name_slot(&first_by_name, candidate->weight.source->name);
        if (*first) {
            scaler.by_node[(*first)->node->id] = NULL;
            continue;
        }
        *first = candidate;
        if (candidate->moments && !candidate->is_tied)
            scaler.by_node[candidate->node->id] = candidate;
    }
    EACH_NODE (node, rw->model->graph)
        if (!scale_after(&scaler, node))
            return false;
    return true;
}
