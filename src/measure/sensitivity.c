/* Each site's result y becomes y + (x @ mix) @ spread, so that one loaded model serves all weights.
 * `mix` makes a few random numbers of unit variance from x. It whitens x, as error feedback does to
 * the errors that it leaves. `spread` is an input, which is zero but for the weight under test. */
#include "measure/sensitivity.h"

#include "calibration/factor.h"
#include "engine/build.h"
#include "engine/pipeline.h"
#include "measure/yardstick.h"
#include "weights/sample.h"

#include <math.h>

enum { RANK = 32 };

/* The squared relative error that is tried, which is about that of int4. */
static const double TRIED_ERROR = 0.005;

typedef struct Probe {
    WeightStatistics *statistics;
    Map spreads; /* the Tensors that turn it on, by input name */
} Probe;

static double random_sign(const char *name, int seed, int64_t index)
{
    return seeded(name, seed, index) < 0.5 ? -1 : 1;
}

/* `energy` gets the mean squared length of the error in y, for a squared relative error of 1 in the
 * weight. That is with its channels scaled as well as can be. */
static bool make_whitening_mix(const Bench *bench, const UsedWeight *weight,
                               const Statistics *statistics, const Moments *moments,
                               const Blas *blas, float *mix, double *energy)
{
    int64_t k = moments->size;
    Arena arena = {0};
    double *columns = NEW(&arena, double, (size_t)k),
           *by_place = NEW(&arena, double, (size_t)k *RANK);
    Factor factor;
    bool ok = factor_moments(statistics, moments, (Conditioning){0}, blas, &factor, bench->err) &&
              add_column_squares(weight->tensor, columns, bench->err);
    if (ok) {
        for (int64_t i = 0; i < k * RANK; i++)
            by_place[i] = random_sign(weight->name, 0, i) / sqrt((double)k);
        solve_transposed(blas, factor.lower, k, by_place, RANK);
        double sum = 0;
        for (int64_t place = 0; place < k; place++) {
            sum += sqrt(cost_at(&factor, place) * columns[factor.order[place]]);
            for (int64_t i = 0; i < RANK; i++)
                mix[factor.order[place] * RANK + i] = (float)by_place[place * RANK + i];
        }
        *energy = sum * sum / (double)k;
    }
    factor_free(&factor);
    arena_free(&arena);
    return ok;
}

/* A table's error is in proportion to the row that is looked up, which stands in for x. */
static void make_plain_mix(const UsedWeight *weight, float *mix)
{
    for (int64_t i = 0; i < weight->tensor->dims[1] * RANK; i++)
        mix[i] = (float)random_sign(weight->name, 0, i);
}

static const Tensor *make_spread(const char *name, int64_t width, double energy, Arena *arena)
{
    float *spread = NEW(arena, float, (size_t)width *RANK);
    double size = sqrt(TRIED_ERROR * energy / (double)(width * RANK));
    for (int64_t i = 0; i < width * RANK; i++)
        spread[i] = (float)(size * random_sign(name, 1, i));
    return tensor_in_memory(arena, F32, 2, (int64_t[]){RANK, width}, spread);
}

/* Gives the name of the new input. */
static const char *add_error(Rewriter *rw, const Site *site, const Tensor *mix, int64_t width)
{
    Arena *arena = &rw->model->arena;
    Value *y = output(site->node, 0), *clean = add_value(y->graph, fresh_name(rw->model, "clean"));
    const Tensor *zeros = tensor_in_memory(arena, F32, 2, (int64_t[]){RANK, width},
                                           NEW(arena, float, (size_t)width *RANK));
    rw->root = site->node;
    Value *spread = emit_weight(rw, "spread", zeros);
    list_as_input(spread);
    clean->type = y->type;
    set_output(site->node, 0, clean);
    Value *error = APPLY(
        MatMul, APPLY(MatMul, site->x ? input(site->node, 0) : clean, emit_weight(rw, "mix", mix)),
        spread);
    Node *add = add_node(y->graph, site->node, OP_Add, 2, 1);
    set_input(add, 0, clean);
    set_input(add, 1, error);
    set_output(add, 0, y);
    return spread->name;
}

static bool add_probe(const Bench *bench, Rewriter *rw, const UsedWeight *weight, const Blas *blas,
                      const Statistics *statistics, Probe *probe)
{
    Arena *arena = bench->arena;
    int64_t n = weight->tensor->dims[0], k = weight->tensor->dims[1];
    *probe = (Probe){.statistics = map_get_name(&statistics->by_name, weight->name),
                     .spreads = {.arena = arena}};
    const Moments *moments = probe->statistics->moments;
    EACH (site, weight->sites) {
        if (site->x && !moments)
            continue;
        float *mix = NEW(arena, float, (size_t)k *RANK);
        double energy = 1;
        if (!site->x)
            make_plain_mix(weight, mix);
        else if (!make_whitening_mix(bench, weight, statistics, moments, blas, mix, &energy))
            return false;
        int64_t width = site->x ? n : k;
        const char *name =
            add_error(rw, site, tensor_in_memory(arena, F32, 2, (int64_t[]){k, RANK}, mix), width);
        *map_name_slot(&probe->spreads, name) = (void *)make_spread(name, width, energy, arena);
    }
    return true;
}

bool measure_sensitivities(const Bench *bench, Model *model, UsedWeights all,
                           const Workload *workload, const Blas *blas, Statistics *statistics)
{
    const Sampling amount = {.windows = 2, .length = 64, .seed = 2};
    Arena *arena = bench->arena;
    Rewriter rw = {.model = model, .arena = arena, .err = bench->err, .shared = {.arena = arena}};
    UsedWeights weights = {0};
    EACH (weight, all)
        if (!(*weight)->is_of_a_stack) /* --max-size leaves those their format */
            PUSH(arena, &weights, *weight);
    Probe *probes = NEW(arena, Probe, weights.count);
    for (size_t i = 0; i < weights.count; i++)
        if (!add_probe(bench, &rw, weights.at[i], blas, statistics, &probes[i]))
            return false;
    Model *const models[SUBJECTS] = {model, model};
    CallPlan plan = plan_calls(models, arena);
    plan.sizes = workload->plan.sizes;
    Callee callee;
    Yardstick yardstick = {0};
    bool ok = restore_invariants(model, bench->err) && bench_load(bench, model, &plan, &callee) &&
              record_yardstick(bench, &callee, models, workload, amount, &yardstick);
    for (Probe *probe = probes; ok && probe < probes + weights.count; probe++) {
        double distance;
        callee.overrides = &probe->spreads;
        ok = measure_distance(&callee, &yardstick, &distance);
        probe->statistics->sensitivity = ok ? fmin(distance, 1) / TRIED_ERROR : 0;
    }
    yardstick_free(bench, &yardstick);
    statistics->has_sensitivities = ok;
    return ok;
}
