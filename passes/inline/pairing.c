/* Walks both branches back from their outputs, in step. Activations must come from the same
 * operators. Masks, positions and shapes are spelt differently with and without a past, and the
 * later branch may have been traced with one token. So those are compared by what they give on
 * prompts. */
#include "passes/inline/pairing.h"

#include "attention/visibility.h"
#include "ir/key.h"
#include "shapes/call.h"
#include "weights/compare.h"

#include <string.h>

typedef struct Task {
    Use *use;     /* of a value of the later branch */
    Value *first; /* what it must equal */
} Task;

typedef struct Pairer {
    const Decoder *decoder;
    const Workers *workers;
    Arena *arena;
    Pairing *pairing;
    VEC(Task) tasks;
    Map outcomes; /* by Pair and by Use: a Fork, or the Pairer itself where the values are equal */
    const Attention **attention_at; /* by the id of its result's node */
    Error *why;
} Pairer;

/* ---- Values that are no activations ---- */

static bool pads_unevenly(const Probe *probe, int64_t row, int64_t slot)
{
    (void)probe;
    return (slot + row) % 3 == 0 || slot < row;
}

static int64_t position_unlike_slot(const Probe *probe, int64_t row, int64_t slot)
{
    return tokens_before(probe, row, slot) + 2 * row;
}

static bool are_equal_arrays(const Array *a, const Array *b)
{
    bool holds = a->dtype == b->dtype && a->rank == b->rank &&
                 memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) == 0;
    for (int64_t i = 0; holds && i < a->count; i++)
        holds = dtype_is_float(a->dtype) ? a->at[i].f == b->at[i].f : a->at[i].i == b->at[i].i;
    return holds;
}

/* A prompt that neither can take is beyond a table. `is_needed` rules that out. */
static bool agree_on(const Program *const programs[2], Probe probe, bool is_needed)
{
    Array later, first;
    bool later_runs = run_program(programs[0], &probe, &later) == EVALUATED;
    bool first_runs = run_program(programs[1], &probe, &first) == EVALUATED;
    bool holds =
        first_runs ? later_runs && are_equal_arrays(&later, &first) : !later_runs && !is_needed;
    array_free(&later);
    array_free(&first);
    return holds;
}

static bool has_thresholds_of(const Program *program, const Program *other)
{
    EACH (threshold, other->acting_thresholds)
        if (!has_threshold(program->acting_thresholds, *threshold))
            return false;
    return true;
}

/* Thresholds that may reach beyond the longest probe must at least be those of both. */
static bool agree_on_long_prompts(const Decoder *decoder, const Program *const programs[2])
{
    int64_t reach = MAX(program_reach(programs[0]), program_reach(programs[1]));
    if (reach > LONGEST_PROMPT && !(has_thresholds_of(programs[0], programs[1]) &&
                                    has_thresholds_of(programs[1], programs[0])))
        return false;
    ProbeSizes sizes = {.batch = 1, .new_tokens = MIN(reach, LONGEST_PROMPT)};
    return !reach || agree_on(programs, make_probe(decoder, sizes), false);
}

static bool agree_on_prompts(const Decoder *decoder, const Program *const programs[2])
{
    static const ProbeSizes usual[] = {{.batch = 1, .new_tokens = 1},
                                       {.batch = 2, .new_tokens = 1},
                                       {.batch = 1, .new_tokens = 5},
                                       {.batch = 3, .new_tokens = 7}};
    enum { MEDIUM_PROMPT = 67, BEYOND = 3 };
    for (size_t i = 0; i < COUNT(usual); i++) {
        Probe plain = make_probe(decoder, usual[i]), padded = plain;
        padded.is_padding = decoder->interface->mask ? pads_unevenly : NULL;
        padded.position = position_unlike_slot;
        if (plain.sizes[ROLE_PAST] || !agree_on(programs, plain, true) ||
            !agree_on(programs, padded, false))
            return false;
    }
    ProbeSizes sizes = {.batch = 1, .new_tokens = MEDIUM_PROMPT};
    bool holds = agree_on(programs, make_probe(decoder, sizes), false) &&
                 agree_on_long_prompts(decoder, programs);
    /* A threshold that is too large for a probe must at least be one of both. */
    for (int side = 0; side < 2; side++) {
        EACH (threshold, programs[side]->thresholds) {
            sizes.new_tokens = *threshold + BEYOND;
            if (*threshold > LONGEST_PROMPT)
                holds = holds && has_threshold(programs[1 - side]->thresholds, *threshold);
            else if (side == 0 || !has_threshold(programs[0]->thresholds, *threshold))
                holds = holds && agree_on(programs, make_probe(decoder, sizes), false);
        }
    }
    return holds;
}

static bool have_one_operator(Pair pair)
{
    const Node *a = pair.later->producer, *b = pair.first->producer;
    if (!a || !b || has_subgraphs(a) || has_subgraphs(b))
        return false;
    Buffer keys[2] = {0};
    append_operator_key(&keys[0], a);
    append_operator_key(&keys[1], b);
    bool holds =
        keys[0].size == keys[1].size && memcmp(keys[0].bytes, keys[1].bytes, keys[0].size) == 0;
    buffer_free(&keys[0]);
    buffer_free(&keys[1]);
    for (int i = 0; holds && i < a->output_count; i++)
        holds = (output(a, i) == pair.later) == (output(b, i) == pair.first);
    for (int i = 0; holds && i < a->input_count; i++)
        holds = !input(a, i) == !input(b, i);
    return holds;
}

/* For weights, and what is computed from them. */
static bool are_spelt_alike(const Pairer *pairer, Pair pair, int steps)
{
    const Tensor *a = constant_of(pair.later), *b = constant_of(pair.first);
    bool holds = pair.later == pair.first;
    if (!holds && a && b)
        return tensors_equal(a, b, pairer->workers, &holds, &(Error){.message = ""}) && holds;
    if (holds || !steps || !have_one_operator(pair))
        return holds;
    for (int i = 0; i < pair.later->producer->input_count; i++) {
        Pair operands = {input(pair.later->producer, i), input(pair.first->producer, i)};
        if (!are_spelt_alike(pairer, operands, steps - 1))
            return false;
    }
    return true;
}

static bool are_equal_in_prompts(const Pairer *pairer, Pair pair)
{
    enum { MOST_STEPS_TO_A_WEIGHT = 6 };
    if (are_spelt_alike(pairer, pair, MOST_STEPS_TO_A_WEIGHT))
        return true;
    Arena scratch = {0};
    Error ignored;
    const Program *programs[] = {compile_program(pairer->decoder, pair.later, &scratch, &ignored),
                                 compile_program(pairer->decoder, pair.first, &scratch, &ignored)};
    bool holds = programs[0] && programs[1] && agree_on_prompts(pairer->decoder, programs);
    arena_free(&scratch);
    return holds;
}

/* ---- Activations ---- */

static void add_task(Pairer *pairer, Use *use, Value *first)
{
    PUSH(pairer->arena, &pairer->tasks, (Task){.use = use, .first = first});
}

static Fork *add_fork(Pairer *pairer, Pair pair)
{
    Fork *fork = NEW(pairer->arena, Fork, 1);
    fork->pair = pair;
    PUSH(pairer->arena, &pairer->pairing->forks, fork);
    return fork;
}

static bool comes_from_tokens(const Pairer *pairer, const Value *value)
{
    const Decoder *decoder = pairer->decoder;
    return sources_of(&decoder->flow, value) &
           (sources_of(&decoder->flow, decoder->interface->tokens) | FROM_CACHE);
}

/* The operand through which a node passes a value on, transposed or behind an empty past; or NULL.
 * Composes `perm` with the node's own. */
static Use *step_over_layout(const Value *value, int64_t perm[MAX_RANK])
{
    Node *node = value->producer;
    int64_t own[MAX_RANK];
    if (node && node->op == OP_Transpose && perm_of((Call){.node = node}, own)) {
        for (int axis = 0; axis < value->type.rank; axis++)
            perm[axis] = own[perm[axis]];
        return &node->inputs[0];
    }
    bool appends = node && node->op == OP_Concat && node->input_count == 2 &&
                   is_kv_cache(input(node, 0)) && input(node, 0)->type.rank == KV_RANK &&
                   axis_of((Call){.node = node}, 0) == KV_LENGTH_AXIS;
    return appends ? &node->inputs[1] : NULL;
}

/* The last such operand, or NULL if there is none. */
static Use *skip_layout(const Value *value, int64_t perm[MAX_RANK])
{
    Use *last = NULL;
    for (int axis = 0; axis < MAX_RANK; axis++)
        perm[axis] = axis;
    for (Use *use = step_over_layout(value, perm); use; use = step_over_layout(use->value, perm))
        last = use;
    return last;
}

/* Adds the tasks that make the two equal. False if no tasks would. */
static bool descend(Pairer *pairer, Pair pair)
{
    int64_t perms[2][MAX_RANK];
    Use *later = skip_layout(pair.later, perms[0]), *first = skip_layout(pair.first, perms[1]);
    if (later && memcmp(perms[0], perms[1], sizeof perms[0]) == 0) {
        add_task(pairer, later, first ? first->value : pair.first);
        return true;
    }
    if (!have_one_operator(pair))
        return false;
    Node *node = pair.later->producer;
    for (int i = 0; i < node->input_count; i++)
        if (input(node, i))
            add_task(pairer, &node->inputs[i], input(pair.first->producer, i));
    return true;
}

/* With the nodes that merge its heads, which a fused operator makes unnecessary. */
static const Attention *cross_attention_behind(const Pairer *pairer, const Value *value)
{
    while (value->producer &&
           (value->producer->op == OP_Transpose || op_is(value->producer->op, RESHAPES)))
        value = input(value->producer, 0);
    const Attention *attention = value->producer ? pairer->attention_at[value->producer->id] : NULL;
    return attention && attention->qk_matmul && is_cross_attention(pairer->decoder, attention)
               ? attention
               : NULL;
}

/* The operand that is the result of the queries' projection, or NULL. */
static Use *find_projected_queries(const Pairer *pairer, Node *node)
{
    for (int at = 0; at < node->input_count;) {
        Node *source =
            comes_from_tokens(pairer, input(node, at)) ? input(node, at)->producer : NULL;
        if (source && op_is(source->op, IS_MATMUL))
            return &node->inputs[at];
        node = source ? source : node;
        at = source ? 0 : at + 1;
    }
    return NULL;
}

static void fork_once(Pairer *pairer, Pair pair)
{
    void **outcome = map_slot(&pairer->outcomes, &pair, sizeof pair);
    if (!*outcome)
        *outcome = add_fork(pairer, pair);
}

/* Cross attention reads its keys from a cache in one branch, and computes them in the other. An If
 * around the keys alone would copy that cache in every call, so it goes around the whole attention.
 * The layers share their mask, which gets an If of its own. */
static Fork *fork_attention(Pairer *pairer, Pair pair, const Attention *later,
                            const Attention *first)
{
    Use *queries[] = {find_projected_queries(pairer, later->qk_matmul),
                      find_projected_queries(pairer, first->qk_matmul)};
    if (!queries[0] || !queries[1])
        return NULL;
    add_task(pairer, queries[0], queries[1]->value);
    for (size_t i = 0; i < MIN(later->masks.count, first->masks.count); i++) {
        Pair masks = {later->masks.at[i].mask, first->masks.at[i].mask};
        if (masks.later->producer && masks.first->producer &&
            !comes_from_tokens(pairer, masks.later) && !comes_from_tokens(pairer, masks.first))
            fork_once(pairer, masks);
    }
    Fork *fork = add_fork(pairer, pair);
    fork->is_attention = true;
    return fork;
}

/* Some models count positions in the token ids. */
static bool may_fork(const Pairer *pairer, const Value *value)
{
    return !comes_from_tokens(pairer, value) ||
           (dtype_is_index(value->type.dtype) &&
            !(sources_of(&pairer->decoder->flow, value) & (FROM_CACHE | FROM_MATMUL)));
}

/* A Fork, or the Pairer itself if the values are equal, or NULL if they are too different. */
static void *compare(Pairer *pairer, Pair pair)
{
    const Decoder *decoder = pairer->decoder;
    const Attention *later = cross_attention_behind(pairer, pair.later);
    const Attention *first = cross_attention_behind(pairer, pair.first);
    if (later && first)
        return fork_attention(pairer, pair, later, first);
    bool are_activations = is_activation(decoder, pair.later) || is_activation(decoder, pair.first);
    if (pair.later == pair.first ||
        (are_activations ? descend(pairer, pair) : are_equal_in_prompts(pairer, pair))) {
        pairer->pairing->serves_both[pair.later->id] = true;
        if (are_activations)
            pairer->pairing->twins[pair.first->id] = pair.later;
        return pairer;
    }
    return may_fork(pairer, pair.later) && may_fork(pairer, pair.first) ? add_fork(pairer, pair)
                                                                        : NULL;
}

static bool do_task(Pairer *pairer, Task task)
{
    Pair pair = {.later = task.use->value, .first = task.first};
    void *outcome = map_get(&pairer->outcomes, &pair, sizeof pair);
    if (!outcome) {
        outcome = compare(pairer, pair);
        *map_slot(&pairer->outcomes, &pair, sizeof pair) = outcome;
    }
    void **of_use = map_slot(&pairer->outcomes, &task.use, sizeof(Use *));
    if (!outcome || (*of_use && *of_use != outcome))
        return fail(pairer->why, "its branches do not compute '%s' and '%s' in the same way",
                    pair.later->name, pair.first->name);
    if (!*of_use && outcome != pairer)
        PUSH(pairer->arena, &((Fork *)outcome)->uses, task.use);
    *of_use = outcome;
    return true;
}

bool pair_branches(const Decoder *decoder, Branches branches, const Workers *workers, Arena *arena,
                   Pairing *pairing, Error *why)
{
    const Model *model = branches.node->graph->model;
    *pairing = (Pairing){.serves_both = NEW(arena, bool, model->value_count),
                         .twins = NEW(arena, Value *, model->value_count)};
    Pairer pairer = {.decoder = decoder,
                     .workers = workers,
                     .arena = arena,
                     .pairing = pairing,
                     .outcomes = {.arena = arena},
                     .attention_at = NEW(arena, const Attention *, model->nodes.count),
                     .why = why};
    EACH (attention, decoder->attentions)
        if (attention->result_node)
            pairer.attention_at[attention->result_node->id] = attention;
    for (size_t i = 0; i < branches.later->outputs.count; i++)
        add_task(&pairer, &branches.later->outputs.at[i]->use,
                 branches.first->outputs.at[i]->use.value);
    for (size_t i = 0; i < pairer.tasks.count; i++)
        if (!do_task(&pairer, pairer.tasks.at[i]))
            return false;
    return true;
}
