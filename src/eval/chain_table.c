/* The chain is evaluated on every integer from -REACH to REACH, and on one far point at each end.
 * The stretch to a far point is a *tail*. A value that is monotonic along a tail, and the same at
 * its two ends, is constant there. */
#include "eval/chain_table.h"

#include "eval/evaluate.h"

#include <math.h>

enum { REACH = 1024, POINTS = 2 * REACH + 3, ZERO_POINT = REACH + 1, MOST_OPERANDS = 3 };
#define FAR_POINT ((int64_t)1 << 53)
/* Two units in the last place of an f32. */
#define LOG_ERROR 0x1p-22

typedef enum Tail { LOW_TAIL, HIGH_TAIL, TAILS } Tail;

/* A value at every point, or one number for all of them. */
typedef struct Curve {
    Array array;
    bool is_monotonic[TAILS];
} Curve;

bool is_uniform(const Value *value)
{
    double number;
    return scalar_of(value, &number) || made_by(value, OP_ConstantOfShape);
}

/* A runtime may keep a 16-bit float in f32, which only choosing among values does not notice. */
static bool reads_16_bit_float(const Node *node)
{
    for (int i = 0; i < node->input_count; i++)
        if (input(node, i) && dtype_bits(input(node, i)->type.dtype) == 16)
            return true;
    return false;
}

/* Only what every runtime computes alike, but for Log. Narrower integers wrap around, and an
 * optimizer may regroup a division by something that varies. */
bool can_be_link(const Node *node)
{
    if (!op_is(node->op, MAPS | BROADCASTS) || node->input_count > MOST_OPERANDS)
        return false;
    Dtype dtype = output(node, 0)->type.dtype;
    if (dtype != I64 && dtype != BOOL && !dtype_is_float(dtype))
        return false;
    switch (node->op) {
    case OP_Clip:
    case OP_Max:
    case OP_Min:
    case OP_Where: return true;
    case OP_Abs:
    case OP_Add:
    case OP_Cast:
    case OP_Mul:
    case OP_Neg:
    case OP_Sub: return !reads_16_bit_float(node);
    case OP_Div: return !reads_16_bit_float(node) && is_uniform(input(node, 1));
    case OP_Log: return dtype == F32;
    default: return op_is(node->op, TESTS) && can_evaluate(node->op) && !reads_16_bit_float(node);
    }
}

/* ---- Along a tail ---- */

static int64_t end_point(const Curve *curve, Tail tail, int end)
{
    return curve->array.count == 1 ? 0 : (tail == LOW_TAIL ? 0 : POINTS - 2) + end;
}

static double at_end(const Curve *curve, Tail tail, int end)
{
    return array_real(&curve->array, end_point(curve, tail, end));
}

static bool is_constant(const Curve *curve, Tail tail)
{
    const Number *at = curve->array.at;
    return curve->is_monotonic[tail] &&
           at[end_point(curve, tail, 0)].i == at[end_point(curve, tail, 1)].i;
}

static bool avoids(const Curve *curve, Tail tail, double number)
{
    double a = at_end(curve, tail, 0), b = at_end(curve, tail, 1);
    return (a < number && b < number) || (a > number && b > number);
}

/* Whether a node keeps an operand monotonic, while the others are constant. */
static bool keeps_monotonic(const Node *node, const Curve *const *in, int varying, Tail tail)
{
    switch (node->op) {
    case OP_Add:
    case OP_Sub:
    case OP_Neg:
    case OP_Min:
    case OP_Max:
    case OP_Less:
    case OP_LessOrEqual:
    case OP_Greater:
    case OP_GreaterOrEqual:
    case OP_Log: return true;
    case OP_Clip: return varying == 0;
    case OP_Div: return varying == 0 && avoids(in[0], tail, 0);
    case OP_Abs:
    case OP_Mul: return avoids(in[varying], tail, 0);
    case OP_Cast: return output(node, 0)->type.dtype != BOOL || avoids(in[0], tail, 0);
    case OP_Equal: return avoids(in[varying], tail, at_end(in[1 - varying], tail, 0));
    default: return false;
    }
}

static bool is_monotonic(const Node *node, const Curve *const *in, Tail tail)
{
    if (node->op == OP_Where && is_constant(in[0], tail))
        return in[at_end(in[0], tail, 0) != 0 ? 1 : 2]->is_monotonic[tail];
    int varying = -1;
    for (int i = 0; i < MOST_OPERANDS; i++) {
        if (is_constant(in[i], tail))
            continue;
        if (varying >= 0 || !in[i]->is_monotonic[tail])
            return false;
        varying = i;
    }
    return varying < 0 || keeps_monotonic(node, in, varying, tail);
}

/* ---- At the points ---- */

typedef struct Plot {
    Arena arena;
    Map curves; /* by the id of their value */
    double log_factor;
} Plot;

/* The plot takes over the array. */
static Curve *add_curve(Plot *plot, const Value *value, Array array)
{
    Curve *curve = NEW(&plot->arena, Curve, 1);
    *curve = (Curve){.array = array, .is_monotonic = {true, true}};
    curve->array.at = arena_copy(&plot->arena, array.at, (size_t)array.count, sizeof *array.at);
    array_free(&array);
    *map_slot(&plot->curves, &value->id, sizeof value->id) = curve;
    return curve;
}

/* An operand that has no curve yet is uniform. */
static const Curve *curve_of(Plot *plot, const Value *value)
{
    const Curve *known = map_get(&plot->curves, &value->id, sizeof value->id);
    if (known)
        return known;
    Number none = {0};
    const Array no_axes = {.dtype = I64, .rank = 1, .at = &none}, *shape = &no_axes;
    Array number = {0};
    if (value->tensor ? !array_load(&number, value->tensor, &(Error){.message = ""})
                      : evaluate(value->producer, &shape, 0, 1, &number) != EVALUATED)
        return NULL;
    number.rank = 0;
    return add_curve(plot, value, number);
}

/* Runtimes round the logarithm of a small power of two alike, and T5 has edges of buckets there. */
static bool has_agreed_logarithm(double x)
{
    int exponent;
    return frexp(x, &exponent) == 0.5 && x >= 0x1p-10 && x <= 0x1p10;
}

static void misround_logarithms(Array *logarithms, const Array *arguments, double factor)
{
    for (int64_t i = 0; i < logarithms->count; i++)
        if (!has_agreed_logarithm(arguments->at[i].f))
            logarithms->at[i] = number_fit(F32, (Number){.f = logarithms->at[i].f * factor});
}

static const Curve *plot_node(Plot *plot, const Node *node)
{
    const Curve omitted = {.array = {.count = 1, .at = &(Number){0}}, .is_monotonic = {true, true}};
    const Curve *in[MOST_OPERANDS];
    const Array *arrays[MOST_OPERANDS];
    for (int i = 0; i < MOST_OPERANDS; i++) {
        in[i] = input(node, i) ? curve_of(plot, input(node, i)) : &omitted;
        if (!in[i])
            return NULL;
        arrays[i] = input(node, i) ? &in[i]->array : NULL;
    }
    Array result = {0};
    if (evaluate(node, arrays, 0, POINTS, &result) != EVALUATED)
        return NULL;
    if (node->op == OP_Log)
        misround_logarithms(&result, &in[0]->array, plot->log_factor);
    Curve *curve = add_curve(plot, output(node, 0), result);
    for (int64_t i = 0; i < curve->array.count; i++)
        if (isnan(array_real(&curve->array, i)))
            return NULL;
    for (Tail tail = 0; tail < TAILS; tail++)
        curve->is_monotonic[tail] = is_monotonic(node, in, tail);
    return curve;
}

/* The chain's result, if it is constant along both tails. */
static const Array *plot_chain(Plot *plot, const Chain *chain, double log_factor)
{
    plot->curves = (Map){.arena = &plot->arena};
    plot->log_factor = log_factor;
    Array points = {.dtype = I64, .rank = 1, .dims = {POINTS}};
    if (array_allocate(&points, POINTS) != EVALUATED)
        return NULL;
    for (int64_t i = 0; i < POINTS; i++)
        points.at[i].i = i - ZERO_POINT;
    points.at[0].i = -FAR_POINT;
    points.at[POINTS - 1].i = FAR_POINT;
    const Curve *curve = add_curve(plot, chain->source, points);
    EACH (node, chain->nodes)
        curve = curve ? plot_node(plot, *node) : NULL;
    return curve && is_constant(curve, LOW_TAIL) && is_constant(curve, HIGH_TAIL) ? &curve->array
                                                                                  : NULL;
}

/* ---- The table ---- */

static bool same_bits(const Array *a, const Array *b)
{
    for (int64_t i = 0; b && i < POINTS; i++)
        if (a->at[i].i != b->at[i].i)
            return false;
    return b;
}

/* Where the results that go outwards from 0, in this direction, change for the last time. */
static int64_t last_change(const Number *at_zero, int64_t direction)
{
    int64_t x = direction * REACH;
    while (x != 0 && at_zero[x].i == at_zero[x - direction].i)
        x -= direction;
    return x;
}

static ChainTable make_table(const Array *results, Arena *scratch, Arena *arena)
{
    const Number *at_zero = results->at + ZERO_POINT;
    ChainTable table = {.lowest = last_change(at_zero, -1), .highest = last_change(at_zero, 1)};
    int64_t count = table.highest - table.lowest + 1;
    Array entries = {.dtype = results->dtype, .rank = 1, .dims = {count}, .count = count};
    entries.at = NEW(scratch, Number, (size_t)count);
    for (int64_t x = table.lowest; x <= table.highest; x++)
        entries.at[x < 0 ? x + count : x] = at_zero[x];
    table.results = array_to_tensor(arena, &entries);
    return table;
}

bool tabulate_chain(const Chain *chain, Arena *arena, ChainTable *table)
{
    Plot plot = {0};
    const Array *results = plot_chain(&plot, chain, 1);
    bool ok = results && same_bits(results, plot_chain(&plot, chain, 1 - LOG_ERROR)) &&
              same_bits(results, plot_chain(&plot, chain, 1 + LOG_ERROR));
    if (ok)
        *table = make_table(results, &plot.arena, arena);
    arena_free(&plot.arena);
    return ok;
}
