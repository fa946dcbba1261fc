#include "measure/moments.h"

#include "ir/edit.h"
#include "weights/convert.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Rows of one value in the spool, as bf16. That rounding is far below what the damping adds. */
typedef struct Chunk {
    uint64_t offset;
    int64_t rows;
} Chunk;

typedef struct Tap {
    Value *x;
    int64_t width;
    VEC(Chunk) chunks;
    const Moments *moments; /* of this value alone, once they are known */
} Tap;

typedef struct Collector {
    const Bench *bench;
    VEC(Tap *) taps;
    Tap **by_value; /* by id */
    uint64_t end;   /* of the spool */
} Collector;

static bool spool_failed(const Collector *collector)
{
    return fail(collector->bench->err, "the temporary file for activations (see TMPDIR): %s",
                strerror(errno));
}

static void add_taps(Collector *collector, Graph *graph, UsedWeights weights)
{
    static const Declaration ANY_FLOATS = {.dtype = F32, .rank = UNKNOWN_RANK, .is_edited = true};
    Arena *arena = collector->bench->arena;
    EACH (weight, weights) {
        EACH (site, (*weight)->sites) {
            if (!site->x || collector->by_value[site->x->id])
                continue;
            Tap *tap = NEW(arena, Tap, 1);
            *tap = (Tap){.x = site->x, .width = (*weight)->tensor->dims[1]};
            collector->by_value[site->x->id] = tap;
            PUSH(arena, &collector->taps, tap);
            if (!is_graph_output(site->x))
                add_graph_output(graph, site->x, &ANY_FLOATS);
        }
    }
}

/* Leaves out padding, where the value has a row for each token. */
static bool spool_rows(Collector *collector, const Conversation *conversation, Tap *tap)
{
    const Blob *blob = output_blob(conversation, tap->x->name);
    int64_t rows = blob && blob->dtype == F32 ? blob->count / tap->width : 0,
            tokens = conversation->new_tokens;
    bool is_by_token = rows == conversation->scenario->batch * tokens;
    Chunk chunk = {.offset = collector->end};
    uint16_t *kept = reallocate(NULL, (size_t)(rows * tap->width), sizeof *kept);
    for (int64_t row = 0; row < rows; row++)
        if (!is_by_token || is_real(conversation, row / tokens, conversation->past + row % tokens))
            narrow(kept + tap->width * chunk.rows++, BF16,
                   (const float *)blob->data + row * tap->width, (size_t)tap->width);
    size_t size = (size_t)(chunk.rows * tap->width) * sizeof *kept;
    bool ok = os_write(collector->bench->scratch->spool.fd, kept, size, chunk.offset) ||
              spool_failed(collector);
    free(kept);
    collector->end += size;
    if (chunk.rows)
        PUSH(collector->bench->arena, &tap->chunks, chunk);
    return ok;
}

static bool run_scenario(Collector *collector, const Callee *callee, const Scenario *scenario)
{
    int64_t step = callee->plan->length == 1 && scenario->ids ? 1 : scenario->prompt;
    Conversation conversation = begin_conversation(callee, scenario);
    bool ok = true;
    for (int64_t done = 0; ok && done < scenario->prompt; done += step) {
        ok = call_model(&conversation, step) || fail_in(callee->err, "%s", scenario->name);
        EACH (tap, collector->taps)
            ok = ok && spool_rows(collector, &conversation, *tap);
    }
    end_conversation(&conversation);
    return ok;
}

static bool add_chunks(const Collector *collector, const Tap *tap, const Blas *blas, float *sums,
                       int64_t *rows)
{
    bool ok = true;
    EACH (chunk, tap->chunks) {
        size_t count = (size_t)(chunk->rows * tap->width);
        uint16_t *stored = reallocate(NULL, count, sizeof *stored);
        float *x = reallocate(NULL, count, sizeof *x);
        ok = ok && (os_read(collector->bench->scratch->spool.fd, stored, count * sizeof *stored,
                            chunk->offset) ||
                    spool_failed(collector));
        if (ok) {
            widen(x, stored, BF16, count);
            add_outer_products(blas, x, chunk->rows, tap->width, sums);
        }
        *rows += chunk->rows;
        free(stored);
        free(x);
    }
    return ok;
}

static bool take_mean(float *sums, int64_t width, int64_t rows, const char *weight, Error *err)
{
    for (int64_t i = 0; i < width; i++)
        if (!isfinite(sums[i * width + i]))
            return fail(err,
                        "the activations that '%s' is multiplied by are NaN, infinite or too large",
                        weight);
    for (int64_t i = 0; i < width * width; i++)
        sums[i] /= (float)rows;
    return true;
}

/* An expert may see fewer rows than it has inputs, and rounding would then fit those rows alone. So
 * it also gets `width` imagined rows, of independent inputs. Without real ones, rounding is plain.
 */
static void add_imagined_rows(float *sums, int64_t width, int64_t rows)
{
    double total = 0;
    for (int64_t i = 0; i < width; i++)
        total += sums[i * width + i];
    for (int64_t i = 0; i < width; i++)
        sums[i * width + i] += (float)(total / (double)rows);
}

/* Over all the MatMuls that read the weight. Leaves NULL if none of them had a row. */
static bool find_moments(const Collector *collector, const UsedWeight *weight, const Blas *blas,
                         Statistics *statistics, const Moments **moments)
{
    Error *err = collector->bench->err;
    const Site *first = weight->sites.at;
    Tap *only = weight->sites.count == 1 && first->x ? collector->by_value[first->x->id] : NULL;
    *moments = only ? only->moments : NULL;
    if (*moments)
        return true;
    int64_t width = weight->tensor->dims[1], rows = 0;
    Arena arena = {0};
    float *sums = NEW(&arena, float, (size_t)(width * width));
    bool ok = true;
    EACH (site, weight->sites)
        ok = ok && (!site->x ||
                    add_chunks(collector, collector->by_value[site->x->id], blas, sums, &rows));
    if (ok && rows) {
        if (weight->is_of_a_stack)
            add_imagined_rows(sums, width, rows);
        *moments = take_mean(sums, width, rows, weight->name, err)
                       ? add_moments(statistics, sums, width, err)
                       : NULL;
        ok = *moments != NULL;
    }
    if (only)
        only->moments = *moments;
    arena_free(&arena);
    return ok;
}

bool measure_moments(const Bench *bench, Model *model, UsedWeights weights,
                     const Workload *workload, const Blas *blas, Statistics *statistics)
{
    Collector collector = {.bench = bench,
                           .by_value = NEW(bench->arena, Tap *, model->value_count)};
    size_t own_outputs = model->graph->outputs.count;
    add_taps(&collector, model->graph, weights);
    Callee callee;
    bool ok = bench_load(bench, model, &workload->plan, &callee) &&
              scratch_open_spool(&bench->scratch->spool, bench->arena, bench->err);
    Scenarios scenarios = scenarios_of(workload, bench->arena);
    EACH (scenario, scenarios) {
        ok = ok && run_scenario(&collector, &callee, scenario);
        statistics->tokens +=
            workload->plan.tokens ? scenario->batch * scenario->prompt : scenario->batch;
    }
    runtime_unload(bench->runtime);
    drop_graph_outputs(model->graph, own_outputs);
    EACH (weight, weights) {
        const Moments *moments;
        ok = ok && find_moments(&collector, *weight, blas, statistics, &moments);
        if (ok)
            add_weight_statistics(statistics, (*weight)->name, moments);
    }
    temporary_remove(&bench->scratch->spool);
    return ok;
}
