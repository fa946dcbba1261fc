#include "passes/dtype/growth.h"

#include "model/projection.h"
#include "passes/dtype/norms.h"

#include <math.h>

/* A feed-forward block has two projections in series. Estimates go no further, since their errors
 * multiply. */
enum { BLOCK_DEPTH = 2 };

/* The estimated peaks of T5 and Flan-T5 come to over 12,000; GPT-2, SmolLM2, Whisper, wav2vec 2.0
 * and DINOv2 to under 600.
 */
#define LARGEST_PEAK 4096.0
/* The embeddings of T5 and Flan-T5 have a root mean square of 7 to 17, where 0.1 is usual. */
#define LARGEST_EMBEDDING 4.0

typedef struct Estimate {
    double rms;       /* the root mean square of a value's elements; 0 if it is not known */
    int projections;  /* since the last norm */
    bool is_attended; /* an attention has averaged it since then */
} Estimate;

typedef struct Growth {
    const Extremes *extremes;
    Estimate *estimates; /* by value id */
} Growth;

static Estimate estimate_of(const Growth *growth, const Value *value)
{
    if (!stored_floats(value))
        return growth->estimates[value->id];
    Extremes extremes = growth->extremes[value->id];
    return (Estimate){.rms = extremes.may_be_sentinel ? 0 : extremes.rms};
}

static bool gives_unit_magnitude(const Node *node)
{
    return divides_by_deviation(node) || node->op == OP_Erf || node->op == OP_Sigmoid ||
           node->op == OP_Softmax || node->op == OP_Tanh;
}

/* A norm's result has the magnitude of its scale, which is its first constant input. */
static Estimate fused_norm_estimate(const Growth *growth, const Node *norm)
{
    for (int i = 1; i < norm->input_count; i++)
        if (input(norm, i) && stored_floats(input(norm, i)))
            return estimate_of(growth, input(norm, i));
    return (Estimate){.rms = 1};
}

/* Each result is a sum of K independent terms, and so grows with sqrt(K). */
static Estimate projection_estimate(const Growth *growth, const Projection *projection)
{
    Estimate x = estimate_of(growth, projection->x);
    if (!projection->weight || x.rms == 0 || x.projections >= BLOCK_DEPTH)
        return (Estimate){0};
    double gain =
        estimate_of(growth, projection->stored).rms * sqrt((double)projection->weight->dims[1]);
    return (Estimate){
        .rms = x.rms * gain, .projections = x.projections + 1, .is_attended = x.is_attended};
}

static Estimate mul_or_div_estimate(const Growth *growth, const Node *node)
{
    Estimate a = estimate_of(growth, input(node, 0)), b = estimate_of(growth, input(node, 1));
    double factor = node->op == OP_Div && b.rms > 0 ? 1 / b.rms : b.rms;
    return (Estimate){.rms = a.rms * factor,
                      .projections = MAX(a.projections, b.projections),
                      .is_attended = a.is_attended || b.is_attended};
}

/* Any other node is taken to hand on its largest activation. */
static Estimate largest_estimate(const Growth *growth, const Node *node)
{
    Estimate largest = {.is_attended = op_is(node->op, IS_MATMUL | IS_ATTENTION)};
    if (op_is(node->op, READS_SHAPE_ONLY | TESTS))
        return largest;
    for (int i = 0; i < node->input_count; i++) {
        Estimate each = input(node, i) ? growth->estimates[input(node, i)->id] : (Estimate){0};
        largest.rms = MAX(largest.rms, each.rms);
        largest.projections = MAX(largest.projections, each.projections);
        largest.is_attended |= each.is_attended;
    }
    return largest;
}

static Estimate result_estimate(const Growth *growth, const Node *node)
{
    if (op_is(node->op, NORMALIZES))
        return fused_norm_estimate(growth, node);
    if (gives_unit_magnitude(node))
        return (Estimate){.rms = 1};
    if (node->op == OP_Mul || node->op == OP_Div)
        return mul_or_div_estimate(growth, node);
    return largest_estimate(growth, node);
}

/* The result's largest element is taken to exceed its RMS by as much as the weight's does. */
static double peak_of(const Growth *growth, const Projection *projection, Estimate result)
{
    Extremes weight = growth->extremes[projection->stored->id];
    return weight.rms > 0 ? result.rms * weight.largest / weight.rms : 0;
}

/* The width of the table that a node looks up, if its elements are large; else 0. */
static int64_t large_embedding_width(const Growth *growth, const Node *node)
{
    const Tensor *table = node->op == OP_Gather ? stored_floats(input(node, 0)) : NULL;
    bool is_large =
        table && table->rank == 2 && estimate_of(growth, input(node, 0)).rms > LARGEST_EMBEDDING;
    return is_large ? table->dims[1] : 0;
}

const bool *find_amplifiers(Rewriter *rw, Nodes nodes, const Extremes *extremes)
{
    Growth growth = {.extremes = extremes,
                     .estimates = NEW(rw->arena, Estimate, rw->model->value_count)};
    bool *amplifies = NEW(rw->arena, bool, rw->model->nodes.count);
    bool has_peak = false;
    int64_t large_width = 0;
    VEC(Projection) block_ends = {0}; /* the down projections of the feed-forward blocks */
    EACH (node, nodes) {
        Projection projection;
        bool projects = projection_at(*node, &projection);
        Estimate result =
            projects ? projection_estimate(&growth, &projection) : result_estimate(&growth, *node);
        if (projects && peak_of(&growth, &projection, result) > LARGEST_PEAK) {
            amplifies[(*node)->id] = true;
            has_peak = true;
        }
        if (projects && result.projections == BLOCK_DEPTH && !result.is_attended)
            PUSH(rw->arena, &block_ends, projection);
        large_width = MAX(large_width, large_embedding_width(&growth, *node));
        for (int i = 0; i < (*node)->output_count; i++)
            if (output(*node, i))
                growth.estimates[output(*node, i)->id] = result;
    }
    EACH (end, block_ends)
        amplifies[end->matmul->id] = has_peak || end->outputs == large_width;
    return amplifies;
}
