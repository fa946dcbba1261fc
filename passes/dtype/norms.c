#include "passes/dtype/norms.h"

#include "eval/evaluate.h"

#include <string.h>

/* The elementwise nodes that may stand between the mean and its root: Bessel's correction, the
 * epsilon, a Cast. */
enum { MOST_ADJUSTMENTS = 4 };

bool is_fused_norm(const Node *node)
{
    return strstr(node->type, "Normalization");
}

/* Whether a value comes from a ReduceMean through at most `steps` elementwise nodes. */
static bool is_mean(const Value *value, int steps)
{
    const Node *node = value->producer;
    if (made_by(value, OP_ReduceMean))
        return true;
    if (!node || steps == 0 || !op_is(node->op, MAPS | BROADCASTS))
        return false;
    for (int i = 0; i < MIN(node->input_count, 2); i++)
        if (input(node, i) && is_mean(input(node, i), steps - 1))
            return true;
    return false;
}

static bool is_deviation(const Value *value)
{
    const Node *root = made_by(value, OP_Sqrt);
    return root && is_mean(input(root, 0), MOST_ADJUSTMENTS);
}

static bool is_inverse_deviation(const Value *value)
{
    const Node *node = value->producer;
    if (made_by(value, OP_Pow))
        return scalar_is(input(node, 1), -0.5) && is_mean(input(node, 0), MOST_ADJUSTMENTS);
    if (made_by(value, OP_Div))
        return scalar_is(input(node, 0), 1) && is_deviation(input(node, 1));
    return made_by(value, OP_Reciprocal) && is_deviation(input(node, 0));
}

bool divides_by_deviation(const Node *node)
{
    if (node->op == OP_Mul)
        return is_inverse_deviation(input(node, 0)) || is_inverse_deviation(input(node, 1));
    return node->op == OP_Div && is_deviation(input(node, 1)) && !constant_of(input(node, 0));
}
