/* The bias-tables pass. Masks and position biases begin as a chain of element-wise nodes on
 * integers, each of them a kernel launch. A Clip and a Gather from a table do the same. */
#include "passes/passes.h"

#include "engine/build.h"
#include "eval/chain_table.h"
#include "shapes/infer.h"

enum { SHORTEST_CHAIN = 4, LONGEST_CHAIN = 64 };

/* The int64 tensor whose elements alone decide those of the node's result, or NULL. */
static Value *common_source(const Node *node, Value *const *sources)
{
    Value *common = NULL;
    for (int i = 0; i < node->input_count; i++) {
        Value *operand = input(node, i);
        if (!operand || is_uniform(operand))
            continue;
        Value *source = sources[operand->id] ? sources[operand->id] : operand;
        if (common && common != source)
            return NULL;
        common = source;
    }
    return common && common->type.dtype == I64 && same_shape(common, output(node, 0)) ? common
                                                                                      : NULL;
}

/* By the id of each value that a chain computes. */
static Value **find_sources(Rewriter *rw)
{
    Value **sources = NEW(rw->arena, Value *, rw->model->value_count);
    EACH_GRAPH (graph, rw->model)
        EACH_NODE (node, graph)
            if (can_be_link(node))
                sources[output(node, 0)->id] = common_source(node, sources);
    return sources;
}

static bool holds(const Chain *chain, const Node *node)
{
    EACH (link, chain->nodes)
        if (*link == node)
            return true;
    return false;
}

/* False if the chain is too long. */
static bool add_links(Arena *arena, Chain *chain, const Value *value, Value *const *sources,
                      size_t depth)
{
    if (!value || !sources[value->id] || holds(chain, value->producer))
        return true;
    if (depth + chain->nodes.count >= LONGEST_CHAIN)
        return false;
    for (int i = 0; i < value->producer->input_count; i++)
        if (!add_links(arena, chain, input(value->producer, i), sources, depth + 1))
            return false;
    PUSH(arena, &chain->nodes, value->producer);
    return true;
}

/* Whether all its nodes would go with its result. */
static bool is_private(const Chain *chain)
{
    for (size_t i = 0; i + 1 < chain->nodes.count; i++)
        EACH_USE (use, output(chain->nodes.at[i], 0))
            if (!holds(chain, use->node))
                return false;
    return true;
}

/* A mask is looked up before it is expanded, while it is small. */
static Value *emit_lookup(Rewriter *rw, Value *source, const ChainTable *table)
{
    const Node *expand = made_by(source, OP_Expand);
    Value *indices =
        APPLY(Clip, expand ? input(expand, 0) : source, emit_scalar(rw, I64, (double)table->lowest),
              emit_scalar(rw, I64, (double)table->highest));
    Value *found = APPLY(Gather, emit_weight(rw, "table", table->results), indices);
    return expand ? APPLY(Expand, found, input(expand, 1)) : found;
}

/* The chain that gives `result`, and its table. False if there is none, or it would not pay. */
static bool find_table(Rewriter *rw, const Value *result, Value *const *sources, Chain *chain,
                       ChainTable *table)
{
    *chain = (Chain){.source = sources[result->id]};
    return add_links(rw->arena, chain, result, sources, 0) &&
           chain->nodes.count >= SHORTEST_CHAIN && is_private(chain) &&
           tabulate_chain(chain, &rw->model->arena, table);
}

/* Only behind fused attention: the runtime's optimizer knows the other kind by these very nodes. */
static Values find_biases(Rewriter *rw)
{
    Values biases = {0};
    EACH_GRAPH (graph, rw->model)
        EACH_NODE (node, graph)
            if (node->op == OP_MultiHeadAttention &&
                target_has_all(&rw->settings->target, node_needs(node)))
                PUSH(rw->arena, &biases, input(node, MHA_ATTENTION_BIAS));
    return biases;
}

typedef struct TabulatedChain {
    Value *result;
    Chain chain;
    ChainTable table;
} TabulatedChain;

bool tabulate_biases(Rewriter *rw)
{
    Values pending = find_biases(rw);
    if (!pending.count)
        return true;
    Value **sources = find_sources(rw);
    bool *is_seen = NEW(rw->arena, bool, rw->model->nodes.count);
    VEC(TabulatedChain) lookups = {0};
    while (pending.count) {
        TabulatedChain lookup = {.result = pending.at[--pending.count]};
        const Node *node = lookup.result ? lookup.result->producer : NULL;
        if (!node || is_seen[node->id] || op_is(node->op, IS_MATMUL | IS_ATTENTION))
            continue;
        is_seen[node->id] = true;
        if (find_table(rw, lookup.result, sources, &lookup.chain, &lookup.table)) {
            PUSH(rw->arena, &lookups, lookup);
            PUSH(rw->arena, &pending, lookup.chain.source);
            continue;
        }
        for (int i = 0; i < node->input_count; i++)
            PUSH(rw->arena, &pending, input(node, i));
    }
    EACH (lookup, lookups) {
        rw->root = lookup->result->producer;
        replace(lookup->result, emit_lookup(rw, lookup->chain.source, &lookup->table));
    }
    count_taken(rw, lookups.count);
    return true;
}
