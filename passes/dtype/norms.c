#include "passes/dtype/norms.h"

#include "eval/evaluate.h"

#include <string.h>

/* Such as a variance's correction, the epsilon and a Cast. */
enum { MOST_ADJUSTMENTS = 4 };

bool is_fused_norm(const Node *node)
{
    return strstr(node->type, "Normalization");
}

static bool is_mean(const Value *value, int steps)
{
    const Node *node = value->producer;
    if (!node || node->op == OP_ReduceMean || !steps)
        return made_by(value, OP_ReduceMean);
    for (int i = 0; i < MIN(node->input_count, 2) && op_is(node->op, MAPS | BROADCASTS); i++)
        if (input(node, i) && is_mean(input(node, i), steps - 1))
            return true;
    return false;
}

static bool is_spread(const Value *value)
{
    const Node *root = made_by(value, OP_Sqrt);
    return root && is_mean(input(root, 0), MOST_ADJUSTMENTS);
}

static bool is_inverse_spread(const Value *value)
{
    const Node *node = value->producer;
    double number;
    if (made_by(value, OP_Pow))
        return scalar_of(input(node, 1), &number) && number == -0.5 &&
               is_mean(input(node, 0), MOST_ADJUSTMENTS);
    if (made_by(value, OP_Div))
        return scalar_of(input(node, 0), &number) && number == 1 && is_spread(input(node, 1));
    return made_by(value, OP_Reciprocal) && is_spread(input(node, 0));
}

bool divides_by_spread(const Node *node)
{
    if (node->op == OP_Mul)
        return is_inverse_spread(input(node, 0)) || is_inverse_spread(input(node, 1));
    return node->op == OP_Div && is_spread(input(node, 1)) && !constant_of(input(node, 0));
}
