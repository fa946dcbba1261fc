#include "verify/quality.h"

#include "base/text.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>

enum { LARGEST_BATCH = 32, LONGEST_WINDOW = 512 };

/* ---- Planning ---- */

/* Or UNKNOWN_SIZE. */
static int64_t vocabulary_of(const CallPlan *plan)
{
    return plan->tokens ? spec_of(plan, plan->tokens)->limit : UNKNOWN_SIZE;
}

const char *find_logits(const Graph *graph, const CallPlan *plan)
{
    int64_t vocabulary = vocabulary_of(plan);
    const char *found = NULL;
    EACH (out, graph->outputs) {
        const Value *value = (*out)->use.value;
        const Declaration *declared = (*out)->declared;
        if (!dtype_is_float(declared->dtype) || (declared->rank != 3 && value->type.rank != 3))
            continue;
        int64_t width = declared->rank == 3 ? declared->dims[2].size : UNKNOWN_SIZE;
        if (equals(value->name, "logits") || (!found && width == vocabulary && width > 0))
            found = value->name;
    }
    return found;
}

static const char *obstacle_to_scoring(const Graph *graph, const CallPlan *plan, bool has_text,
                                       const char *logits)
{
    const Value *tokens = plan->tokens ? input_named(graph, plan->tokens) : NULL;
    if (!tokens || !dtype_is_index(tokens->as_input->dtype))
        return "the first model takes no token ids";
    if (!logits)
        return "the first model gives no logits over its vocabulary";
    if (plan->length > 1)
        return "the models take a fixed number of tokens";
    if (!plan->generates && !has_text)
        return "the first model has no KV cache to sample text with; give --tokens";
    return NULL;
}

bool cut_windows(Sequences tokens, const CallPlan *plan, Arena *arena, Sequences *windows,
                 Error *err)
{
    int64_t limit = vocabulary_of(plan), longest = MAX(shorter(LONGEST_WINDOW, plan->context), 1);
    EACH (ids, tokens) {
        EACH (id, *ids)
            if (*id < 0 || (limit > 0 && *id >= limit))
                return fail(err, "token id %" PRId64 " is outside the model's vocabulary", *id);
        for (size_t first = 0; first + 1 < ids->count; first += (size_t)longest)
            PUSH(arena, windows,
                 (Ids){.at = ids->at + first,
                       .count = MIN(ids->count - first, (size_t)longest + 1)});
    }
    return true;
}

static bool gives_last_token_only(const Model *model, const char *logits)
{
    const Output *out = output_named(model->graph, logits);
    return out && out->declared->rank == 3 && out->declared->dims[1].size == 1;
}

bool must_go_by_tokens(Model *const models[SUBJECTS], const CallPlan *plan, const char *logits)
{
    return plan->generates &&
           (plan->length == 1 || gives_last_token_only(models[REFERENCE], logits) ||
            gives_last_token_only(models[CANDIDATE], logits));
}

Scoring plan_sampling(const Graph *graph, const CallPlan *plan, Sampling amount, Arena *arena)
{
    Scoring scoring = {.logits = find_logits(graph, plan),
                       .is_sampled = true,
                       .goes_by_tokens = true,
                       .seed = amount.seed,
                       .spool = NO_DESCRIPTOR};
    size_t count = (size_t)MAX(shorter(amount.length, plan->context), 1) + 1;
    for (int i = 0; i < amount.windows; i++) {
        Ids ids = {.at = NEW(arena, int64_t, count), .count = count};
        ids.at[0] =
            (int64_t)(seeded("first token", amount.seed, i) * (double)MAX(vocabulary_of(plan), 1));
        PUSH(arena, &scoring.windows, ids);
    }
    return scoring;
}

bool plan_scoring(Model *const models[SUBJECTS], const CallPlan *plan, Sequences tokens,
                  Arena *arena, Scoring *scoring, Quality *quality, Error *err)
{
    const Graph *first = models[REFERENCE]->graph;
    const char *logits = find_logits(first, plan);
    *scoring = (Scoring){.spool = NO_DESCRIPTOR};
    quality->unmeasured = obstacle_to_scoring(first, plan, tokens.count > 0, logits);
    if (quality->unmeasured)
        return true;
    if (!tokens.count) {
        *scoring = plan_sampling(first, plan, (Sampling){.windows = 8, .length = 64}, arena);
        return true;
    }
    scoring->logits = logits;
    scoring->goes_by_tokens = must_go_by_tokens(models, plan, logits);
    return cut_windows(tokens, plan, arena, &scoring->windows, err) ||
           fail_in(err, "%s", quality->text);
}

/* ---- One token's predictions ---- */

/* Turns logits into the logarithms of probabilities. */
static void log_softmax(float *x, int64_t count)
{
    float largest = -INFINITY;
    for (int64_t i = 0; i < count; i++)
        largest = x[i] > largest ? x[i] : largest;
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += expf(x[i] - largest);
    double shift = largest + log(sum);
    for (int64_t i = 0; i < count; i++)
        x[i] = (float)(x[i] - shift);
}

static int64_t most_likely(const float *x, int64_t count)
{
    int64_t best = 0;
    for (int64_t i = 1; i < count; i++)
        best = x[i] > x[best] ? i : best;
    return best;
}

/* `chance` is in [0, 1). */
static int64_t sample(const float *log_p, int64_t count, double chance)
{
    for (int64_t i = 0; i < count; i++) {
        chance -= expf(log_p[i]);
        if (chance < 0)
            return i;
    }
    return most_likely(log_p, count);
}

/* Of the second from the first; infinite if either has a NaN. */
static double kl_divergence(const float *log_p, const float *log_q, int64_t count)
{
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        double p = expf(log_p[i]);
        if (p != 0)
            sum += p * ((double)log_p[i] - log_q[i]);
    }
    return isnan(sum) ? INFINITY : fmax(sum, 0);
}

/* ---- Running through the windows ---- */

typedef struct Scorer {
    const Callee *callee;
    Scoring *scoring;
    Quality *quality; /* NULL for the first model; else it gathers sums */
    Arena arena;
    float *own, *reference; /* one token's predictions */
} Scorer;

/* `place` counts the predictions of all windows, and `next` is the token that follows. */
static bool take_prediction(Scorer *scorer, int64_t place, int64_t *next)
{
    const Scoring *scoring = scorer->scoring;
    const CallPlan *plan = scorer->callee->plan;
    int64_t count = scoring->vocabulary;
    size_t size = (size_t)count * sizeof(float);
    Quality *quality = scorer->quality;
    log_softmax(scorer->own, count);
    if (!quality && scoring->is_sampled)
        *next = sample(scorer->own, shorter(count, spec_of(plan, plan->tokens)->limit),
                       seeded("sampling", scoring->seed, place));
    if (*next >= count)
        return fail(scorer->callee->err, "token id %" PRId64 " has no logit", *next);
    if (scoring->spool == NO_DESCRIPTOR)
        return true;
    if (!(quality ? os_read(scoring->spool, scorer->reference, size, (uint64_t)place * size)
                  : os_write(scoring->spool, scorer->own, size, (uint64_t)place * size)))
        return fail(scorer->callee->err, "the temporary file for logits (see TMPDIR): %s",
                    strerror(errno));
    if (!quality)
        return true;
    double kl = kl_divergence(scorer->reference, scorer->own, count);
    if (isnan(scorer->own[0]) && !isnan(scorer->reference[0]))
        quality->fault = "only the second model gives NaN or infinite logits";
    quality->tokens++;
    quality->kl += kl;
    quality->worst_kl = fmax(quality->worst_kl, kl);
    if (most_likely(scorer->reference, count) == most_likely(scorer->own, count))
        quality->top1++;
    quality->perplexity[REFERENCE] -= scorer->reference[*next];
    quality->perplexity[CANDIDATE] -= scorer->own[*next];
    return true;
}

static const Blob *checked_logits(Scorer *scorer, const Conversation *conversation)
{
    Scoring *scoring = scorer->scoring;
    const Blob *blob = output_blob(conversation, scoring->logits);
    if (blob && blob->rank == 3 && !scoring->vocabulary)
        scoring->vocabulary = blob->dims[2];
    if (!blob || blob->rank != 3 || !blob->count || !dtype_is_float(blob->dtype) ||
        blob->dims[0] != conversation->scenario->batch ||
        blob->dims[1] != conversation->new_tokens || blob->dims[2] != scoring->vocabulary) {
        error_set(scorer->callee->err, "output '%s' is not [batch, new tokens, vocabulary]",
                  scoring->logits);
        return NULL;
    }
    if (!scorer->own) {
        scorer->own = NEW(&scorer->arena, float, (size_t)scoring->vocabulary);
        scorer->reference = NEW(&scorer->arena, float, (size_t)scoring->vocabulary);
    }
    return blob;
}

/* Windows of one length, as the first rows of a batch. Any other rows are all token 0. */
static bool score_batch(Scorer *scorer, const Ids *windows, int64_t rows, int64_t batch,
                        int64_t place)
{
    int64_t width = (int64_t)windows->count, length = width - 1;
    int64_t step = scorer->scoring->goes_by_tokens ? 1 : length;
    Scenario scenario = {.batch = batch, .prompt = length, .free_length = USUAL_FREE_LENGTH};
    Conversation conversation = begin_conversation(scorer->callee, &scenario);
    int64_t *ids = NEW(&conversation.arena, int64_t, (size_t)(batch * width));
    for (int64_t row = 0; row < rows; row++)
        memcpy(ids + row * width, windows[row].at, (size_t)width * sizeof *ids);
    conversation.ids = ids;
    conversation.ids_per_row = width;
    bool ok = true;
    for (int64_t done = 0; ok && done < length; done += step) {
        const Blob *logits =
            call_model(&conversation, step) ? checked_logits(scorer, &conversation) : NULL;
        ok = logits != NULL;
        for (int64_t i = 0; ok && i < rows * step; i++) {
            int64_t row = i / step, token = done + i % step, *next = &ids[row * width + token + 1];
            blob_floats(logits, i * logits->dims[2], logits->dims[2], scorer->own);
            ok = take_prediction(scorer, place + row * length + token, next);
        }
    }
    for (int64_t row = 0; scorer->scoring->is_sampled && row < rows; row++)
        memcpy(windows[row].at, ids + row * width, (size_t)width * sizeof *ids);
    end_conversation(&conversation);
    return ok;
}

/* Single tokens go in batches, since a step costs about the same for one row as for several. */
static bool score_windows(Scorer *scorer)
{
    const CallPlan *plan = scorer->callee->plan;
    Sequences windows = scorer->scoring->windows;
    int64_t most = scorer->scoring->takes_batches && scorer->scoring->goes_by_tokens ? LARGEST_BATCH
                                                                                     : 1,
            place = 0;
    if (plan->batch)
        most = plan->batch;
    bool ok = true;
    for (const Ids *first = windows.at, *end = first + windows.count; ok && first < end;) {
        int64_t rows = 1;
        while (rows < most && first + rows < end && first[rows].count == first->count)
            rows++;
        ok = score_batch(scorer, first, rows, plan->batch ? plan->batch : rows, place);
        place += rows * ((int64_t)first->count - 1);
        first += rows;
    }
    arena_free(&scorer->arena);
    return ok;
}

bool score_reference(const Callee *callee, Scoring *scoring)
{
    return score_windows(&(Scorer){.callee = callee, .scoring = scoring});
}

bool score_candidate(const Callee *callee, Scoring *scoring, Quality *quality)
{
    Quality sums = {0};
    Scorer scorer = {.callee = callee, .scoring = scoring, .quality = &sums};
    if (!score_windows(&scorer))
        return false;
    double count = (double)sums.tokens;
    quality->fault = sums.fault;
    quality->tokens = sums.tokens;
    quality->kl = sums.kl / count;
    quality->worst_kl = sums.worst_kl;
    quality->top1 = sums.top1 / count;
    for (int side = REFERENCE; side < SUBJECTS; side++)
        quality->perplexity[side] = exp(sums.perplexity[side] / count);
    return true;
}
