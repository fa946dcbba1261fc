/* Takes a merged decoder out of its If. The nodes that serve both calls move to the main graph, and
 * each fork (pairing.h) gets a small If of its own. */
#include "passes/inline/merged.h"

#include "ir/classify.h"
#include "passes/inline/pairing.h"
#include "passes/passes.h"
#include "survey/interface.h"

enum { LATER, FIRST, SIDES };

/* The forks that one If computes. */
typedef struct Group {
    VEC(Fork *) forks;
    Nodes nodes[SIDES]; /* of each old branch, producers first */
} Group;

typedef struct Reduction {
    Rewriter *rw;
    Branches branches;
    Pairing pairing;
    Nodes hoisted;
    bool *is_hoisted; /* by node id */
    Fork **fork_at;   /* by the id of either of its values, if other forks may read it */
    VEC(Group *) groups;
} Reduction;

static bool read_branches(Node *node, Branches *branches)
{
    const Attr *later = find_attr(node, "then_branch", ATTR_GRAPH);
    const Attr *first = find_attr(node, "else_branch", ATTR_GRAPH);
    if (node->op != OP_If || !later || !first || !input(node, 0)->as_input)
        return false;
    *branches = (Branches){.node = node, .later = later->graphs[0], .first = first->graphs[0]};
    size_t count = (size_t)node->output_count;
    const Interface *interface = &node->graph->model->interface;
    EACH (cache, interface->kv_caches)
        EACH_USE (use, (*cache)->input)
            if (!use->node || use->node->graph != branches->later)
                return false;
    return interface->kv_caches.count && interface->tokens &&
           branches->later->outputs.count == count && branches->first->outputs.count == count;
}

static Graph *old_branch(const Reduction *reduction, int side)
{
    return side == LATER ? reduction->branches.later : reduction->branches.first;
}

static Value *side_of(Pair pair, int side)
{
    return side == LATER ? pair.later : pair.first;
}

/* ---- Planning ---- */

static bool has_any_result(const Node *node, const bool *set)
{
    for (int i = 0; i < node->output_count; i++)
        if (output(node, i) && set[output(node, i)->id])
            return true;
    return false;
}

static void index_forks(Reduction *reduction, Map *forked_uses)
{
    EACH (each, reduction->pairing.forks) {
        Fork *fork = *each;
        EACH (use, fork->uses)
            *map_slot(forked_uses, use, sizeof(Use *)) = fork;
        if (fork->is_attention || !fork->uses.count)
            reduction->fork_at[fork->pair.later->id] = reduction->fork_at[fork->pair.first->id] =
                fork;
    }
}

/* Whether it is an input, other than a KV cache, for which the first call may pass anything. */
static bool is_unused_in_first_call(const Reduction *reduction, const Value *value)
{
    EACH_USE (use, value)
        if (!use->node || use->node->graph != reduction->branches.later)
            return false;
    return value->as_input && !is_kv_cache(value);
}

/* What serves both calls, and all that it needs. */
static bool find_hoisted(Reduction *reduction)
{
    Rewriter *rw = reduction->rw;
    Map forked_uses = {.arena = rw->arena};
    index_forks(reduction, &forked_uses);
    bool *is_needed = reduction->pairing.serves_both;
    for (Node *node = reduction->branches.later->last; node; node = node->previous) {
        reduction->is_hoisted[node->id] = has_any_result(node, is_needed);
        for (int i = 0; reduction->is_hoisted[node->id] && i < node->input_count; i++) {
            Use *use = &node->inputs[i];
            if (!use->value || map_get(&forked_uses, &use, sizeof(Use *)))
                continue;
            Fork *fork = reduction->fork_at[use->value->id];
            if (fork && fork->is_attention)
                PUSH(rw->arena, &fork->uses, use);
            else if (is_unused_in_first_call(reduction, use->value))
                return decline(rw,
                               "only its later calls have '%s', and more than cross attention "
                               "needs it",
                               use->value->name);
            else
                is_needed[use->value->id] = true;
        }
    }
    EACH_NODE (node, reduction->branches.later)
        if (reduction->is_hoisted[node->id])
            PUSH(rw->arena, &reduction->hoisted, node);
    return true;
}

/* What stands for a value outside a fork's If, or NULL if the If must compute it. */
static Value *outer_value(const Reduction *reduction, Value *value, const Fork *own)
{
    const Fork *fork = reduction->fork_at[value->id];
    if (fork && fork != own)
        return fork->result;
    if (value->graph == reduction->branches.first && value->producer)
        return reduction->pairing.twins[value->id];
    bool is_inner = value->graph == reduction->branches.later && value->producer &&
                    !reduction->is_hoisted[value->producer->id];
    return is_inner ? NULL : value;
}

/* The nodes that a fork's If needs on one side, producers first. */
static Nodes nodes_for(const Reduction *reduction, const Fork *fork, int side)
{
    Rewriter *rw = reduction->rw;
    Arena scratch = {0};
    bool *is_needed = NEW(&scratch, bool, rw->model->value_count);
    Value *result = side_of(fork->pair, side);
    is_needed[result->id] = !outer_value(reduction, result, fork);
    Nodes nodes = {0};
    for (Node *node = old_branch(reduction, side)->last; node; node = node->previous)
        for (int i = 0; i < node->input_count && has_any_result(node, is_needed); i++)
            if (input(node, i) && !outer_value(reduction, input(node, i), fork))
                is_needed[input(node, i)->id] = true;
    EACH_NODE (node, old_branch(reduction, side))
        if (has_any_result(node, is_needed))
            PUSH(rw->arena, &nodes, node);
    arena_free(&scratch);
    return nodes;
}

static bool is_only_returned(const Fork *fork)
{
    EACH (use, fork->uses)
        if ((*use)->node)
            return false;
    return fork->uses.count > 0;
}

/* The first call also returns cross attention's keys and values. They join the If that projects
 * them.
 */
static void group_forks(Reduction *reduction)
{
    Rewriter *rw = reduction->rw;
    Group **of_matmul = NEW(rw->arena, Group *, rw->model->nodes.count);
    for (int round = 0; round < 2; round++) {
        EACH (fork, reduction->pairing.forks) {
            if (is_only_returned(*fork) != (round == 1))
                continue;
            Nodes nodes[SIDES] = {nodes_for(reduction, *fork, LATER),
                                  nodes_for(reduction, *fork, FIRST)};
            Group *group = NULL;
            EACH (node, nodes[FIRST])
                group = round == 1 && of_matmul[(*node)->id] ? of_matmul[(*node)->id] : group;
            if (!group) {
                group = NEW(rw->arena, Group, 1);
                PUSH(rw->arena, &reduction->groups, group);
            }
            PUSH(rw->arena, &group->forks, *fork);
            for (int side = 0; side < SIDES; side++) {
                EACH (node, nodes[side]) {
                    PUSH(rw->arena, &group->nodes[side], *node);
                    of_matmul[(*node)->id] = op_is((*node)->op, IS_MATMUL) ? group : NULL;
                }
            }
        }
    }
}

/* ---- Building ---- */

static Value *add_value_like(Graph *graph, const Value *old)
{
    Value *value = add_value(graph, fresh_name(graph->model, old->name));
    value->type = old->type;
    return value;
}

typedef struct Filling {
    Reduction *reduction;
    Graph *graph;
    Map copies; /* by the id of a value of an old branch */
} Filling;

static Value *value_in(Filling *filling, Value *old, const Fork *own)
{
    Value *copy = map_get(&filling->copies, &old->id, sizeof old->id);
    return copy ? copy : outer_value(filling->reduction, old, own);
}

static void copy_node(Filling *filling, const Node *node)
{
    Rewriter *rw = filling->reduction->rw;
    for (int i = 0; i < node->output_count; i++)
        if (output(node, i) && map_get(&filling->copies, &output(node, i)->id, sizeof(uint32_t)))
            return;
    Node *copy = add_node(filling->graph, NULL, node->op, node->input_count, node->output_count);
    copy->type = node->type;
    copy->domain = node->domain;
    copy->name = node->name;
    copy->origin = node->origin;
    copy->function = node->function;
    copy->inlined_from = node;
    EACH (attr, node->attrs)
        PUSH(&rw->model->arena, &copy->attrs, *attr);
    for (int i = 0; i < node->input_count; i++)
        set_input(copy, i, input(node, i) ? value_in(filling, input(node, i), NULL) : NULL);
    for (int i = 0; i < node->output_count; i++) {
        if (!output(node, i))
            continue;
        set_output(copy, i, add_value_like(filling->graph, output(node, i)));
        *map_slot(&filling->copies, &output(node, i)->id, sizeof(uint32_t)) = output(copy, i);
    }
    classify_node(copy);
}

/* A branch can return only what its own nodes give. */
static void add_result(Filling *filling, Value *value)
{
    Graph *graph = filling->graph;
    if (value->graph != graph || is_graph_output(value)) {
        Node *identity = add_node(graph, NULL, OP_Identity, 1, 1);
        set_input(identity, 0, value);
        value = add_value_like(graph, value);
        set_output(identity, 0, value);
    }
    add_graph_output(graph, value, declare_like(graph->model, value));
}

static void build_if(Reduction *reduction, const Group *group)
{
    static const char *const names[SIDES] = {"then_branch", "else_branch"};
    Rewriter *rw = reduction->rw;
    Model *model = rw->model;
    Node *old = reduction->branches.node;
    Node *node = add_node(model->graph, old, OP_If, 1, (int)group->forks.count);
    node->name = fresh_name(model, node_label(old));
    set_input(node, 0, input(old, 0));
    for (int side = 0; side < SIDES; side++) {
        Filling filling = {.reduction = reduction,
                           .graph = add_graph(model, node),
                           .copies = {.arena = rw->arena}};
        filling.graph->name = fresh_name(model, names[side]);
        Graph **graphs = arena_copy(&model->arena, &filling.graph, 1, sizeof(Graph *));
        set_attr(node,
                 (Attr){.name = names[side], .kind = ATTR_GRAPH, .count = 1, .graphs = graphs});
        EACH (inner, group->nodes[side])
            copy_node(&filling, *inner);
        EACH (fork, group->forks)
            add_result(&filling, value_in(&filling, side_of((*fork)->pair, side), *fork));
    }
    for (int i = 0; i < node->output_count; i++)
        set_output(node, i, group->forks.at[i]->result);
    classify_node(node);
}

static void hoist_initializers(Model *model, Graph *branch, Map *taken)
{
    EACH (each, branch->initializers) {
        Value *weight = *each;
        if (map_get_name(taken, weight->name))
            weight->name = fresh_name(model, weight->name);
        *map_name_slot(taken, weight->name) = weight;
        weight->graph = model->graph;
        add_initializer(weight, weight->tensor);
    }
    branch->initializers.count = 0;
}

static void hoist_weights(const Reduction *reduction)
{
    Model *model = reduction->rw->model;
    Map taken = {.arena = reduction->rw->arena};
    EACH (weight, model->graph->initializers)
        *map_name_slot(&taken, (*weight)->name) = *weight;
    EACH_NODE (node, model->graph)
        for (int i = 0; i < node->output_count; i++)
            if (output(node, i))
                *map_name_slot(&taken, output(node, i)->name) = node;
    for (int side = 0; side < SIDES; side++)
        hoist_initializers(model, old_branch(reduction, side), &taken);
}

static void take_apart(Reduction *reduction)
{
    Model *model = reduction->rw->model;
    Node *old = reduction->branches.node;
    hoist_weights(reduction);
    EACH (group, reduction->groups)
        build_if(reduction, *group);
    EACH (fork, reduction->pairing.forks)
        EACH (use, (*fork)->uses)
            redirect_use(*use, (*fork)->result);
    /* An old name may be another's in the new scope, and a value_info may hold for one call alone.
     */
    EACH (node, reduction->hoisted) {
        move_node(*node, model->graph);
        for (int i = 0; i < (*node)->output_count; i++) {
            Value *value = output(*node, i);
            if (value)
                value->name = fresh_name(model, value->name);
            if (value && (*node)->op != OP_UNKNOWN)
                value->described = NULL;
        }
    }
    Values results = {0};
    EACH (out, reduction->branches.later->outputs)
        PUSH(reduction->rw->arena, &results, (*out)->use.value);
    drop_graph_outputs(reduction->branches.later, 0);
    for (size_t i = 0; i < results.count; i++)
        if (output(old, (int)i))
            replace_value(output(old, (int)i), results.at[i]);
    erase_if_dead(old);
}

static bool has_inner_subgraphs(Branches branches)
{
    EACH_GRAPH (graph, branches.node->graph->model)
        if (graph->owner && graph->owner != branches.node &&
            (encloses(branches.later, graph) || encloses(branches.first, graph)))
            return true;
    return false;
}

static bool plan_reduction(const Decoder *decoder, void *context)
{
    Reduction *reduction = context;
    Rewriter *rw = reduction->rw;
    Error why;
    if (has_inner_subgraphs(reduction->branches))
        return decline(rw, "its branches have branches or loops of their own");
    return pair_branches(decoder, reduction->branches, &rw->settings->workers, rw->arena,
                         &reduction->pairing, &why) ||
           decline(rw, "%s", why.message);
}

bool reduce_merged_decoder(Rewriter *rw)
{
    Model *model = rw->model;
    Reduction reduction = {.rw = rw};
    EACH_NODE (node, model->graph)
        if (read_branches(node, &reduction.branches))
            rw->root = node;
    if (!rw->root || !read_branches(rw->root, &reduction.branches) ||
        opset_of(rw) < OPSET_FOR_MERGED ||
        !visit_decoder(model, rw->arena, plan_reduction, &reduction))
        return true;
    MergedDecoder merged = {.has_past = input(rw->root, 0)};
    EACH (cache, model->interface.kv_caches)
        PUSH(&model->arena, &merged.caches, (*cache)->input);
    EACH (fork, reduction.pairing.forks)
        (*fork)->result = add_value_like(model->graph, (*fork)->pair.later);
    reduction.is_hoisted = NEW(rw->arena, bool, model->nodes.count);
    reduction.fork_at = NEW(rw->arena, Fork *, model->value_count);
    if (!find_hoisted(&reduction))
        return true;
    group_forks(&reduction);
    take_apart(&reduction);
    rw->state = arena_copy(&model->arena, &merged, 1, sizeof merged);
    count_taken(rw, 1);
    if (!restore_invariants(model, rw->err))
        return false;
    find_interface(model);
    return true;
}
