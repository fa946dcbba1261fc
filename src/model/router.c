#include "model/router.h"

#include "base/text.h"
#include "model/experts.h"
#include "shapes/infer.h"

/* How many nodes may lie between a router and its choice, and between an ArgMax and its use. */
enum { FARTHEST_CHOICE = 6, FARTHEST_SELECTION = 3 };
/* An lm_head that samples inside the graph reaches TopK too, but has more outputs than this. */
enum { MOST_EXPERTS = 4096 };

static bool selects_values(const Value *indices, int steps)
{
    EACH_USE (use, indices) {
        const Node *node = use->node;
        if (!node)
            continue;
        if (strstr(node->type, "Gather") || strstr(node->type, "Scatter") ||
            equals(node->type, "OneHot"))
            return true;
        bool passes_on = op_is(node->op, RESHAPES) || node->op == OP_Cast;
        if (steps > 0 && passes_on && selects_values(output(node, 0), steps - 1))
            return true;
    }
    return false;
}

/* A classifier's ArgMax is the answer. A router's goes on to select among values. */
static bool is_choice(const Node *node)
{
    return node->op == OP_TopK || (equals(node->type, "ArgMax") && output(node, 0) &&
                                   selects_values(output(node, 0), FARTHEST_SELECTION));
}

typedef struct Search {
    Map answers;  /* there may be far more ways to a value than there are nodes */
    Arena *arena; /* of the path */
    Nodes *path;
} Search;

static bool reaches_choice(Search *search, const Value *value, int steps)
{
    const uint32_t key[] = {value->id, (uint32_t)steps};
    const bool *answer = map_get(&search->answers, key, sizeof key);
    if (answer)
        return *answer;
    bool reaches = false;
    EACH_USE (use, value) {
        Node *node = use->node;
        if (!node || op_is(node->op, READS_SHAPE_ONLY | IS_MATMUL | NORMALIZES | IS_ATTENTION))
            continue;
        if (is_moe(node->op)) {
            reaches = reaches || use_index(use) == MOE_LOGITS;
        } else if (is_choice(node) || (steps > 0 && output(node, 0) &&
                                       reaches_choice(search, output(node, 0), steps - 1))) {
            PUSH(search->arena, search->path, node);
            reaches = true;
        }
    }
    *map_slot(&search->answers, key, sizeof key) =
        arena_copy(search->answers.arena, &reaches, 1, sizeof reaches);
    return reaches;
}

bool chooses_experts(const Value *result, Arena *arena, Nodes *path)
{
    Dim width = last_dim(result);
    if (dim_is_number(width) && width.constant > MOST_EXPERTS)
        return false;
    Arena scratch = {0};
    Search search = {.answers = {.arena = &scratch}, .arena = arena, .path = path};
    bool chooses = reaches_choice(&search, result, FARTHEST_CHOICE);
    arena_free(&scratch);
    return chooses;
}
