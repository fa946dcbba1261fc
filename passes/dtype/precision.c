/* The backward analysis: from each node that magnifies the rounding error of an input, back to
 * where that input is as inexact as any activation anyway. */
#include "passes/dtype/study.h"

#include "passes/dtype/norms.h"

enum { LARGE_MATRIX = 1 << 16 /* elements */ };

const char *describe_precision(Precision precision)
{
    static const char *const reasons[] = {
        [ANY_PRECISION] = NULL,
        [FEEDS_SIN_OR_COS] = "it feeds Sin or Cos",
        [GIVES_COORDINATES] = "it computes sampling coordinates",
        [FEEDS_ROUNDING] = "its result is later rounded to whole numbers",
        [MEETS_BOUND_NEAR_ONE] = "it is limited by a bound so close to 1 that it would round to 1",
        [HAS_OFFSET_BEFORE_SOFTMAX] = "it carries a large bias, such as ALiBi's, to a Softmax",
    };
    return reasons[precision];
}

static bool casts_to_integers(const Node *node)
{
    Dtype result = output(node, 0) ? output(node, 0)->type.dtype : NO_DTYPE;
    return node->op == OP_Cast && dtype_is_number(result) && !dtype_is_float(result) &&
           result != BOOL;
}

/* What the node itself needs of input `index`. */
static Precision needed_of_input(const Study *study, const Node *node, int index)
{
    enum { COORDINATES = 1 };
    if (TYPE_IS_AMONG(node, "Cos", "Sin", "Tan"))
        return FEEDS_SIN_OR_COS;
    if (TYPE_IS_AMONG(node, "GridSample", "MaxRoiPool", "RoiAlign") && index == COORDINATES)
        return GIVES_COORDINATES;
    if (casts_to_integers(node) ||
        TYPE_IS_AMONG(node, "BitCast", "Ceil", "Floor", "Mod", "Range", "Round") ||
        (equals(node->type, "OneHot") && index < ONE_HOT_VALUES))
        return FEEDS_ROUNDING;
    if (TYPE_IS_AMONG(node, "LogSoftmax", "Softmax") && has_large_offset(study, input(node, 0)))
        return HAS_OFFSET_BEFORE_SOFTMAX;
    return has_bound_near_one(study, node) ? MEETS_BOUND_NEAR_ONE : ANY_PRECISION;
}

/* The result of a norm, an attention or a MatMul with a large weight carries the rounding of all
 * that came before it anyway. */
static bool ends_precision(const Node *node)
{
    if (is_fused_norm(node) || divides_by_deviation(node) || op_is(node->op, IS_ATTENTION))
        return true;
    if (!op_is(node->op, IS_MATMUL | CONVOLVES))
        return false;
    for (int i = 0; i < node->input_count; i++) {
        const Node *transpose = made_by(input(node, i), OP_Transpose);
        const Value *weight = transpose ? input(transpose, 0) : input(node, i);
        if (weight && weight->tensor && tensor_count(weight->tensor) >= LARGE_MATRIX)
            return true;
    }
    return false;
}

/* The distance from 1 matters only back to the node that makes it, such as a Sigmoid, and an offset
 * only where it is. Any other reason reaches further, and so prevails. */
static bool is_local(Precision precision)
{
    return precision == MEETS_BOUND_NEAR_ONE || precision == HAS_OFFSET_BEFORE_SOFTMAX;
}

static void require_precision(Study *study, const Value *value, Precision precision)
{
    if (precision == HAS_OFFSET_BEFORE_SOFTMAX && !has_large_offset(study, value))
        return;
    if (!is_local(precision) || study->precisions[value->id] == ANY_PRECISION)
        study->precisions[value->id] = precision;
}

static void pass_precision_back(Study *study, const Value *to, const Value *from)
{
    if (to && is_float(from) && study->precisions[to->id] != ANY_PRECISION)
        require_precision(study, from, study->precisions[to->id]);
}

/* What the readers need of a node's results, as far as the node can give it. */
static Precision needed_of_results(const Study *study, const Node *node)
{
    if (ends_precision(node))
        return ANY_PRECISION;
    Precision needed = ANY_PRECISION;
    for (int i = 0; i < node->output_count; i++) {
        Precision each = output(node, i) ? study->precisions[output(node, i)->id] : ANY_PRECISION;
        if (is_local(each))
            needed = each;
        else if (each != ANY_PRECISION)
            return each;
    }
    return op_is(node->op, IS_MATMUL | CONVOLVES) ? ANY_PRECISION : needed;
}

static void propagate_through(Study *study, const Node *node)
{
    Precision inherited = needed_of_results(study, node);
    bool stops_here = inherited == MEETS_BOUND_NEAR_ONE && bounds_result(node);
    for (int i = 0; i < node->input_count; i++) {
        if (!reads_floats(node, i))
            continue;
        Precision own = needed_of_input(study, node, i);
        if (own != ANY_PRECISION) {
            require_precision(study, input(node, i), own);
            study->node_needs_f32[node->id] = describe_precision(own);
        }
        if (inherited != ANY_PRECISION && !stops_here)
            require_precision(study, input(node, i), inherited);
    }
    if (inherited != ANY_PRECISION)
        study->node_needs_f32[node->id] = describe_precision(inherited);
}

void propagate_precision(Study *study, Nodes nodes)
{
    for (size_t i = nodes.count; i--;) {
        if (has_subgraphs(nodes.at[i]))
            each_subgraph_edge(study, nodes.at[i], pass_precision_back);
        else
            propagate_through(study, nodes.at[i]);
    }
}
