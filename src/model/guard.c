#include "model/guard.h"

#include <string.h>

bool is_guard_check(const Node *node)
{
    return (node->op == OP_Reshape || node->op == OP_Gather) && node->name &&
           strncmp(node->name, GUARD_PREFIX, strlen(GUARD_PREFIX)) == 0;
}

static bool serves_only(const Node *node, const bool *readers)
{
    if (node->output_count != 1 || !is_used(output(node, 0)))
        return false;
    EACH_USE (use, output(node, 0))
        if (!use->node || !readers[use->node->id])
            return false;
    return true;
}

const bool *find_guard_nodes(const Model *model, Arena *arena)
{
    bool *is_guard = NEW(arena, bool, model->nodes.count);
    for (const Node *node = model->graph->last; node; node = node->previous)
        is_guard[node->id] = is_guard_check(node) || serves_only(node, is_guard);
    return is_guard;
}
