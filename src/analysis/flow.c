#include "analysis/flow.h"

static bool extends_cache(const Use *use)
{
    int index = use_index(use);
    int64_t axis = attr_int(use->node, "axis", 0);
    switch (use->node->op) {
    case OP_Concat: return index == 0 && use->node->input_count == 2 && (axis == 2 || axis == -2);
    case OP_Attention: return index == ATTENTION_PAST_KEY || index == ATTENTION_PAST_VALUE;
    case OP_GroupQueryAttention: return index == GQA_PAST_KEY || index == GQA_PAST_VALUE;
    case OP_MultiHeadAttention: return index == 6 || index == 7;
    case OP_MsAttention: return index == 4;
    case OP_ScatterElements: return index == 0 && axis == 2;
    case OP_TensorScatter: return index == 0;
    default: return false;
    }
}

bool is_cache_input(const Value *value)
{
    if (!value->as_input || value->graph->owner || value->as_input->rank < 4)
        return false;
    EACH_USE (use, value)
        if (use->node && extends_cache(use))
            return true;
    return false;
}

typedef struct Union {
    const Flow *flow;
    Sources sources;
} Union;

static void add_sources(Value *value, void *context)
{
    Union *all = context;
    all->sources |= sources_of(all->flow, value);
}

Flow trace_flow(const Model *model, Arena *arena)
{
    Flow flow = {NEW(arena, Sources, model->value_count), model->value_count};
    Sources next = 1;
    EACH_GRAPH (graph, model) {
        EACH (value, graph->inputs) {
            bool is_cache = is_cache_input(*value);
            flow.by_id[(*value)->id] = is_cache ? FROM_CACHE : next;
            next <<= !is_cache && next != FROM_OTHER_INPUT;
        }
        EACH_NODE (node, graph) {
            Union all = {&flow};
            if (node->op == OP_CastLike)
                add_sources(input(node, 0), &all);
            else if (!op_is(node->op, MEASURES))
                each_dependency(node, add_sources, &all);
            if (all.sources && op_is(node->op, MULTIPLIES | ATTENDS))
                all.sources |= FROM_PRODUCT;
            for (int i = 0; i < node->output_count; i++)
                if (output(node, i))
                    flow.by_id[output(node, i)->id] = all.sources;
        }
    }
    return flow;
}
