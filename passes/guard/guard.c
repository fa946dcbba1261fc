/* A fused model accepts fewer kinds of call than the export did. The guard makes it refuse the
 * others, where it would give wrong results. ONNX has no assertion, so there are two stand-ins:
 *
 *   an error   tokens * Reshape([1], [1 + faults]), which fails under the check's name
 *   NaN        output * Gather([1, NaN], min(faults, 1))
 *
 * The first reads a value on the host, which graph capture and some providers do not allow. */
#include "passes/passes.h"

#include "engine/opset.h"
#include "model/guard.h"
#include "passes/guard/checks.h"

#include <math.h>

static bool can_raise_errors(const Rewriter *rw)
{
    const Target *target = &rw->settings->target;
    bool may_be_captured =
        has_static_cache(&rw->model->interface) && target_can(target, CAN_GRAPH_CAPTURE, F32);
    return target_can(target, CAN_COMPUTED_SHAPES, F32) && !may_be_captured;
}

/* A tensor of one element, which is zero exactly if all the faults are. */
static Value *emit_fault_count(Rewriter *rw, Values faults)
{
    Values of_rows = {0};
    Value *count = NULL;
    EACH (fault, faults) {
        if ((*fault)->type.rank == 2)
            PUSH(rw->arena, &of_rows, *fault);
        else
            count = count ? APPLY(Add, count, *fault) : *fault;
    }
    if (!of_rows.count)
        return count;
    Value *all =
        of_rows.count == 1 ? of_rows.at[0] : emit(rw, OP_Concat, of_rows, ATTRS(INT(axis, 1)));
    /* Row by row first: on CUDA one block adds up all the integers of each result. */
    Value *by_row = emit_on_axes(rw, OP_ReduceSum, APPLY(Abs, all), INTS(1), NO_ATTRS);
    Value *sum = emit(rw, OP_ReduceSum, IN(by_row), ATTRS(INT(keepdims, 0)));
    return count ? APPLY(Add, count, sum) : sum;
}

static Value *emit_check(Rewriter *rw, Op op, Values inputs, const char *id, const char *message)
{
    Node *node = emit_node(rw, op, inputs, NO_ATTRS, FIRST_OUTPUTS(1));
    node->name = fresh_name(rw->model, arena_printf(rw->arena, GUARD_PREFIX "%s: %s", id, message));
    return output(node, 0);
}

/* Every layer comes after the tokens, so the checks run before any KV cache is written. */
static void raise_errors(Rewriter *rw, Checks checks)
{
    Value *tokens = rw->model->interface.tokens, *one = emit_ints(rw, INTS(1));
    VEC(Use *) readers = {0};
    EACH_USE (use, tokens)
        if (use->node && !op_is(use->node->op, READS_SHAPE_ONLY))
            PUSH(rw->arena, &readers, use);
    Values ones = {0};
    EACH (check, checks) {
        Value *size = APPLY(Add, emit_fault_count(rw, check->faults), one);
        PUSH(rw->arena, &ones,
             emit_check(rw, OP_Reshape, IN(one, size), check->id, check->message));
    }
    Value *all = ones.count == 1 ? ones.at[0] : emit(rw, OP_Concat, ones, ATTRS(INT(axis, 0)));
    Value *factor = emit(rw, OP_ReduceMax, IN(all), ATTRS(INT(keepdims, 0)));
    Value *checked = APPLY(Mul, tokens, emit_cast(rw, factor, tokens->type.dtype));
    EACH (use, readers)
        redirect_use(*use, checked);
}

/* The outputs that can hold NaN and are not fed back. */
static Values float_results(Rewriter *rw)
{
    const Graph *graph = rw->model->graph;
    bool *is_state = NEW(rw->arena, bool, graph->outputs.count);
    EACH (state, rw->model->interface.states)
        if ((*state)->output)
            is_state[(*state)->output->index] = true;
    Values results = {0};
    EACH (out, graph->outputs) {
        Value *value = (*out)->use.value;
        if (!is_state[(*out)->index] && value->producer && dtype_is_float(value->type.dtype))
            PUSH(rw->arena, &results, value);
    }
    return results;
}

static Value *emit_one_and_nan(Rewriter *rw, Dtype dtype)
{
    Arena *arena = &rw->model->arena;
    void *elements = NEW(arena, Number, 2);
    number_store(dtype, elements, 0, (Number){.f = 1});
    number_store(dtype, elements, 1, (Number){.f = NAN});
    return emit_weight(rw, "one_and_nan",
                       tensor_in_memory(arena, dtype, 1, (int64_t[]){2}, elements));
}

static void poison_results(Rewriter *rw, Checks checks)
{
    Values faults = {0}, results = float_results(rw);
    Strings ids = {0};
    EACH (check, checks) {
        PUSH(rw->arena, &ids, check->id);
        EACH (fault, check->faults)
            PUSH(rw->arena, &faults, *fault);
    }
    Value *index = APPLY(Min, emit_fault_count(rw, faults), emit_scalar(rw, I64, 1));
    /* A factor with an axis would give one to a scalar result. */
    EACH (result, results)
        if ((*result)->type.rank < 1 && index->type.rank != 0)
            index = APPLY(Squeeze, index);
    Value *factors[DTYPE_COUNT] = {0};
    EACH (each, results) {
        Value *result = *each, **factor = &factors[result->type.dtype];
        if (!is_graph_output(result))
            continue; /* it is listed twice */
        if (!*factor)
            *factor = emit_check(rw, OP_Gather, IN(emit_one_and_nan(rw, result->type.dtype), index),
                                 join(rw->arena, ids, " or "), "the outputs become NaN");
        Value *poisoned = APPLY(Mul, result, *factor);
        inherit_name(poisoned, result);
        EACH (out, rw->model->graph->outputs)
            if ((*out)->use.value == result)
                redirect_use(&(*out)->use, poisoned);
    }
    report_guard_gives_nan(rw);
}

/* Takes over the checks of a guard that an earlier run made for a target that could raise errors. A
 * check of sizes alone has nothing to find in a static cache. */
static void adopt_raising_checks(Rewriter *rw, const Decoder *decoder, Checks *checks)
{
    EACH_NODE (node, rw->model->graph) {
        const Node *add = node->op == OP_Reshape ? made_by(input(node, 1), OP_Add) : NULL;
        if (!add || !is_guard_check(node))
            continue;
        const char *id = node->name + strlen(GUARD_PREFIX);
        Check check = {.id = arena_printf(rw->arena, "%.*s", (int)strcspn(id, ":"), id)};
        PUSH(rw->arena, &check.faults, input(add, 0));
        if (sources_of(&decoder->flow, input(add, 0)) || !has_static_cache(decoder->interface))
            PUSH(rw->arena, checks, check);
        replace_value(output(node, 0), input(node, 0));
    }
}

/* The guard goes as late as it can, so that it shares the nodes before it and not they its own. */
static Node *first_reader_of(const Value *tokens)
{
    EACH_NODE (node, tokens->graph)
        for (int i = 0; i < node->input_count; i++)
            if (input(node, i) == tokens && !op_is(node->op, READS_SHAPE_ONLY))
                return node;
    return tokens->graph->first;
}

static bool guard_decoder(const Decoder *decoder, void *context)
{
    Rewriter *rw = context;
    bool raises = can_raise_errors(rw), is_new = decoder->interface->demands.are_new;
    rw->root = first_reader_of(decoder->interface->tokens);
    rw->scope = "guard/";
    if (!raises && !float_results(rw).count) {
        decline(rw,
                "%s cannot raise an error here, and the model has no float output to set to NaN",
                rw->settings->target.provider->name);
        return true;
    }
    Checks checks = is_new ? emit_checks(rw, decoder) : (Checks){0};
    if (!raises)
        adopt_raising_checks(rw, decoder, &checks);
    if (!checks.count)
        return true;
    if (raises)
        raise_errors(rw, checks);
    else
        poison_results(rw, checks);
    count_taken(rw, checks.count);
    return true;
}

/* The checks read the length of a growing KV cache, and Shape took fp8 late. */
static bool fit_opset(Rewriter *rw)
{
    const Interface *interface = &rw->model->interface;
    bool reads_fp8 = interface->kv_caches.count && !has_static_cache(interface) &&
                     interface->kv_caches.at[0]->input->type.dtype == F8E4M3;
    return !reads_fp8 || raise_opset(rw, OPSET_WITH_FP8);
}

bool add_guard(Rewriter *rw)
{
    bool must_work = rw->model->interface.demands.are_new;
    EACH_NODE (node, rw->model->graph) {
        rw->root = node;
        if (!is_guard_check(node))
            continue;
        if (node->op == OP_Reshape && !can_raise_errors(rw))
            must_work = true;
        else
            already_done(rw);
    }
    return !must_work || !rw->model->interface.tokens ||
           (fit_opset(rw) && visit_decoder(rw->model, rw->arena, guard_decoder, rw));
}
