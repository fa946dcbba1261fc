#include "analysis/router.h"

#include "analysis/shapes.h"

/* A head that samples inside the graph reaches TopK too, but has more outputs. */
enum { FARTHEST = 6, MOST_EXPERTS = 4096 };

static bool reaches_choice(const Value *value, int steps, Arena *arena, Nodes *path)
{
    bool reaches = false;
    EACH_USE (use, value) {
        Node *node = use->node;
        if (!node || op_is(node->op, MEASURES | MULTIPLIES | NORMALIZES | ATTENDS))
            continue;
        if (node->op == OP_MoE || node->op == OP_QMoE) {
            reaches |= use_index(use) == 1;
        } else if (node->op == OP_TopK ||
                   (steps && output(node, 0) &&
                    reaches_choice(output(node, 0), steps - 1, arena, path))) {
            PUSH(arena, path, node);
            reaches = true;
        }
    }
    return reaches;
}

bool chooses_experts(const Value *result, Arena *arena, Nodes *path)
{
    Dim width = last_dim(result);
    return !(dim_is_number(width) && width.constant > MOST_EXPERTS) &&
           reaches_choice(result, FARTHEST, arena, path);
}
