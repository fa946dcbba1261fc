#include "model/router.h"

#include "base/text.h"
#include "shapes/infer.h"

/* A head that samples inside the graph reaches TopK too, but has more outputs. */
enum { FARTHEST = 6, MOST_EXPERTS = 4096 };

/* A classifier's ArgMax gives the answer. A router's picks among values. */
static bool picks_values(const Value *indices, int steps)
{
    EACH_USE (use, indices) {
        const Node *node = use->node;
        if (!node)
            continue;
        if (strstr(node->type, "Gather") || strstr(node->type, "Scatter") ||
            equals(node->type, "OneHot"))
            return true;
        bool passes_on = op_is(node->op, RESHAPES) || node->op == OP_Cast;
        if (steps && passes_on && picks_values(output(node, 0), steps - 1))
            return true;
    }
    return false;
}

static bool is_choice(const Node *node)
{
    return node->op == OP_TopK || (equals(node->type, "ArgMax") && output(node, 0) &&
                                   picks_values(output(node, 0), FARTHEST / 2));
}

/* `known` keeps the answers, since there may be far more ways to a value than there are nodes. */
static bool reaches_choice(const Value *value, int steps, Map *known, Arena *arena, Nodes *path)
{
    const uint32_t key[] = {value->id, (uint32_t)steps};
    const bool *answer = map_get(known, key, sizeof key);
    if (answer)
        return *answer;
    bool reaches = false;
    EACH_USE (use, value) {
        Node *node = use->node;
        if (!node || op_is(node->op, READS_SHAPE_ONLY | IS_MATMUL | NORMALIZES | IS_ATTENTION))
            continue;
        if (node->op == OP_MoE || node->op == OP_QMoE) {
            reaches |= use_index(use) == 1;
        } else if (is_choice(node) ||
                   (steps && output(node, 0) &&
                    reaches_choice(output(node, 0), steps - 1, known, arena, path))) {
            PUSH(arena, path, node);
            reaches = true;
        }
    }
    *map_slot(known, key, sizeof key) = arena_copy(known->arena, &reaches, 1, sizeof reaches);
    return reaches;
}

bool chooses_experts(const Value *result, Arena *arena, Nodes *path)
{
    Dim width = last_dim(result);
    Arena scratch = {0};
    bool chooses = !(dim_is_number(width) && width.constant > MOST_EXPERTS) &&
                   reaches_choice(result, FARTHEST, &(Map){.arena = &scratch}, arena, path);
    arena_free(&scratch);
    return chooses;
}
