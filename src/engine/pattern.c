#include "engine/pattern.h"

#include "shapes/call.h"

#include <assert.h>
#include <math.h>

/* A failure after this many nodes have matched is worth explaining. */
enum { NEAR_MISS = 5, MOST_NODES = 32, MOST_ARGS = 4 };

/* What is left to match, as a list on the C stack. */
typedef struct Goal {
    Pat *pattern;
    Value *value;
    const struct Goal *next;
} Goal;

typedef struct Matcher {
    const Graph *graph;
    const Pat *nodes[MOST_NODES];
    int count;
    Goal miss; /* the failure after the most nodes */
    int miss_count;
} Matcher;

static bool solve(Matcher *matcher, const Goal *goal);

static bool missed(Matcher *matcher, const Goal *goal)
{
    if (matcher->count > matcher->miss_count) {
        matcher->miss = *goal;
        matcher->miss_count = matcher->count;
    }
    return false;
}

static bool solve_inputs(Matcher *matcher, const Goal *goal, bool swapped)
{
    Pat *const *args = goal->pattern->args;
    Goal goals[MOST_ARGS];
    for (int i = 0; args[i]; i++) {
        assert(i < MOST_ARGS);
        goals[i] = (Goal){.pattern = args[i],
                          .value = input(goal->pattern->node, swapped ? 1 - i : i),
                          .next = args[i + 1] ? &goals[i + 1] : goal->next};
    }
    return solve(matcher, goals);
}

static bool solve_op(Matcher *matcher, const Goal *goal)
{
    const Node *node = goal->pattern->node;
    bool commutes = node && op_is(node->op, COMMUTES);
    if (!node || node->op != goal->pattern->op || output(node, 0) != goal->value ||
        node->graph != matcher->graph || (commutes && node->input_count != 2))
        return missed(matcher, goal);
    assert(matcher->count < MOST_NODES);
    matcher->nodes[matcher->count++] = goal->pattern;
    if (solve_inputs(matcher, goal, false) || (commutes && solve_inputs(matcher, goal, true)))
        return true;
    matcher->count--;
    return false;
}

static bool solve_scalar(Matcher *matcher, const Goal *goal)
{
    Pat *pattern = goal->pattern;
    double number, precision = fmax(dtype_epsilon(goal->value->type.dtype), 1e-6);
    if (!scalar_of(goal->value, &number) || goal->value->type.rank > 1)
        return missed(matcher, goal);
    if (pattern->kind == PAT_SCALAR)
        pattern->number = number;
    /* Small multiples of a half are exact in every type. */
    double tolerance =
        pattern->number == round(2 * pattern->number) / 2 ? 0 : precision * pattern->number;
    return fabs(number - pattern->number) <= fabs(tolerance) ? solve(matcher, goal->next)
                                                             : missed(matcher, goal);
}

static bool solve_unbound(Matcher *matcher, const Goal *goal)
{
    switch (goal->pattern->kind) {
    case PAT_ANY: return solve(matcher, goal->next);
    case PAT_VARYING: return !constant_of(goal->value) && solve(matcher, goal->next);
    case PAT_OP: return solve_op(matcher, goal);
    case PAT_EITHER:
        for (Pat *const *choice = goal->pattern->args; *choice; choice++)
            if (solve(matcher,
                      &(Goal){.pattern = *choice, .value = goal->value, .next = goal->next}))
                return true;
        return false;
    default: return solve_scalar(matcher, goal);
    }
}

static bool solve(Matcher *matcher, const Goal *goal)
{
    if (!goal)
        return true;
    Pat *pattern = goal->pattern;
    if (!goal->value)
        return false;
    if (pattern->value)
        return pattern->value == goal->value && solve(matcher, goal->next);
    pattern->value = goal->value;
    pattern->node = goal->value->producer;
    if (solve_unbound(matcher, goal))
        return true;
    pattern->value = NULL;
    pattern->node = NULL;
    return false;
}

static bool is_matched(const Matcher *matcher, const Node *node)
{
    for (int i = 0; i < matcher->count; i++)
        if (matcher->nodes[i]->node == node)
            return true;
    return false;
}

static bool check_escapes(Rewriter *rw, const Matcher *matcher)
{
    for (int i = 1; i < matcher->count; i++) {
        const Node *node = matcher->nodes[i]->node;
        for (int j = 0; j < node->output_count; j++) {
            const Value *value = output(node, j);
            for (const Use *use = value ? value->uses : NULL; use; use = use->next) {
                if (!use->node)
                    return decline(rw, "'%s' is also a graph output", value->name);
                if (!is_matched(matcher, use->node) && !op_is(use->node->op, READS_SHAPE_ONLY))
                    return decline(rw, "'%s' is also read by %s '%s'", value->name, use->node->type,
                                   node_label(use->node));
            }
        }
    }
    return true;
}

static const char *expectation(Arena *arena, const Pat *pattern)
{
    switch (pattern->kind) {
    case PAT_OP: return op_name(pattern->op);
    case PAT_NUMBER: return arena_printf(arena, "%g", pattern->number);
    default: return "a scalar constant";
    }
}

bool match_exactly(Rewriter *rw, Pat *pattern)
{
    Matcher matcher = {.graph = rw->root->graph};
    return solve(&matcher, &(Goal){.pattern = pattern, .value = output(rw->root, 0)}) &&
           check_escapes(rw, &matcher);
}

bool match(Rewriter *rw, Pat *pattern)
{
    Matcher matcher = {.graph = rw->root->graph};
    if (solve(&matcher, &(Goal){.pattern = pattern, .value = output(rw->root, 0)}))
        return check_escapes(rw, &matcher);
    if (matcher.miss_count < NEAR_MISS)
        return false;
    const Value *found = matcher.miss.value;
    return decline(rw, "expected %s, found %s%s'%s'", expectation(rw->arena, matcher.miss.pattern),
                   found->producer ? found->producer->type : "", found->producer ? " " : "",
                   found->name);
}
