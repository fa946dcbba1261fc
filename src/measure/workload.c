#include "measure/workload.h"

#include "verify/quality.h"
#include "verify/sizes.h"

/* An input of floats that is neither a state nor the tokens, such as an image or an encoder's
 * result: made-up values would say nothing of real ones. NULL if there is none. */
static const Value *find_unknown_input(const Graph *graph, const CallPlan *plan)
{
    EACH (value, graph->inputs) {
        InputRole role = spec_of(plan, (*value)->name)->role;
        if (!(*value)->tensor && dtype_is_float((*value)->as_input->dtype) &&
            (role == OTHER_INPUT || role == TOKENS_INPUT))
            return *value;
    }
    return NULL;
}

static bool check_given_calls(GivenCalls given, const Value *needed, Error *err)
{
    EACH (call, given)
        if (!map_get_name(&call->arrays, needed->name))
            return fail(err, "%s: --calibrate needs a real value for input '%s'", call->name,
                        needed->name);
    return given.count ||
           fail(err, "--calibrate needs real values for input '%s'; give them with --inputs",
                needed->name);
}

bool plan_workload(const Bench *bench, Model *const models[SUBJECTS], Workload *workload)
{
    const VerifyOptions *options = bench->options;
    Arena *arena = bench->arena;
    Error *err = bench->err;
    Model *model = models[REFERENCE];
    *workload = (Workload){.plan = plan_calls(models, arena)};
    CallPlan *plan = &workload->plan;
    Sequences tokens = {0};
    if (!apply_input_shapes(options->input_shapes, model, plan, arena, err) ||
        !read_given_calls(options->inputs, model, plan, arena, &workload->given, err) ||
        (options->tokens && !read_tokens(options->tokens, arena, &tokens, err)))
        return false;
    solve_sizes(model, plan, USUAL_FREE_LENGTH, arena);
    const Value *unknown = find_unknown_input(model->graph, plan);
    if (unknown && !check_given_calls(workload->given, unknown, err))
        return false;
    bool takes_text = plan->tokens && plan->length <= 1 && !unknown;
    if (tokens.count && !takes_text)
        return fail(err, "--calibrate cannot use --tokens: the model does not take token ids of "
                         "any length alone");
    if (tokens.count && !cut_windows(tokens, plan, arena, &workload->windows, err))
        return fail_in(err, "%s", options->tokens);
    workload->can_sample = takes_text && plan->generates && find_logits(model->graph, plan);
    return workload->can_sample || workload->given.count || tokens.count ||
           fail(err, "--calibrate needs %s, since the model cannot sample text itself",
                takes_text ? "--tokens or --inputs" : "--inputs");
}

bool sample_workload(const Bench *bench, const Callee *callee, Workload *workload)
{
    enum { WINDOWS = 32, LENGTH = 256, SEED = 1 };
    Scoring scoring =
        plan_sampling(callee->graph, &workload->plan,
                      (Sampling){.windows = WINDOWS, .length = LENGTH, .seed = SEED}, bench->arena);
    scoring.takes_batches = true;
    workload->windows = scoring.windows;
    return score_reference(callee, &scoring);
}

Scenarios scenarios_of(const Workload *workload, Arena *arena)
{
    const CallPlan *plan = &workload->plan;
    Scenarios scenarios = {0};
    EACH (call, workload->given)
        PUSH(arena, &scenarios, scenario_for_call(plan, call, USUAL_FREE_LENGTH, arena));
    EACH (window, workload->windows)
        PUSH(arena, &scenarios,
             (Scenario){.name = "calibration text",
                        .is_essential = true,
                        .batch = MAX(plan->batch, 1),
                        .prompt = (int64_t)window->count - 1,
                        .free_length = USUAL_FREE_LENGTH,
                        .ids = window->at});
    return scenarios;
}
