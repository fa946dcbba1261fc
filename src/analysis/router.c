#include "analysis/router.h"

enum { FARTHEST = 6 };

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
    return reaches_choice(result, FARTHEST, arena, path);
}
