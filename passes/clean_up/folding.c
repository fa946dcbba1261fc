/* Values that are known before the model runs, outright or from the sizes of its inputs. */
#include "passes/clean_up/rules.h"

#include "eval/evaluate.h"
#include "shapes/infer.h"

#include <math.h>

/* In elements. A result may be as large as its operands together, or else small. */
enum { LARGEST_OPERANDS = 1 << 15, SMALL_RESULT = 1 << 10 };

static bool rearranges(const Node *node)
{
    return node && (node->op == OP_Transpose || node->op == OP_Concat);
}

/* The layout of a projection's weight is for later passes to decide. */
static bool lays_out_weight(const Node *node, int depth)
{
    if (!rearranges(node) || depth == 0)
        return false;
    EACH_USE (use, output(node, 0))
        if (use->node && (op_is(use->node->op, IS_MATMUL) || lays_out_weight(use->node, depth - 1)))
            return true;
    return false;
}

/* The number of elements in all operands, or -1 if they are not all small constants. */
static int64_t operand_count(const Node *node)
{
    int64_t count = 0;
    for (int i = 0; i < node->input_count; i++) {
        const Tensor *tensor = constant_of(input(node, i));
        if (!input(node, i))
            continue;
        if (!tensor || !dtype_is_number(tensor->dtype) || tensor->rank > MAX_RANK ||
            (count += tensor_count(tensor)) > LARGEST_OPERANDS ||
            (tensor_count(tensor) > SMALL_RESULT && !sole_reader(input(node, i))))
            return -1;
    }
    return count;
}

static const Tensor *evaluated(Rewriter *rw, const Node *node, int64_t limit)
{
    Arena arena = {0};
    size_t count = (size_t)node->input_count;
    Array *arrays = NEW(&arena, Array, count), result = {0};
    const Array **operands = NEW(&arena, const Array *, count);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        const Value *value = node->inputs[i].value;
        operands[i] = value ? &arrays[i] : NULL;
        ok = !value || array_load(&arrays[i], value->tensor, &(Error){.message = ""});
    }
    ok = ok && evaluate(node, operands, 0, limit, &result) == EVALUATED;
    /* The evaluator does not keep a NaN's bits. */
    for (int64_t i = 0; ok && i < result.count; i++)
        ok = !isnan(array_real(&result, i));
    const Tensor *tensor = ok ? array_to_tensor(&rw->model->arena, &result) : NULL;
    for (size_t i = 0; i < count; i++)
        array_free(&arrays[i]);
    array_free(&result);
    arena_free(&arena);
    return tensor;
}

static const Tensor *known_result(Rewriter *rw, const Node *node)
{
    const Type *type = &output(node, 0)->type;
    bool is_known = type->elements;
    for (int i = 0; i < tracked_count(type); i++)
        is_known &= dim_is_number(type->elements[i]);
    Array array;
    if (is_known && array_of_elements(&array, type, (const int64_t[ROLE_COUNT]){0})) {
        const Tensor *tensor = array_to_tensor(&rw->model->arena, &array);
        array_free(&array);
        return tensor;
    }
    /* A second shape for quantized codes that two operators share. */
    if (node->op == OP_Reshape && type->dtype == U8 && !sole_reader(input(node, 0)))
        return NULL;
    int64_t count = can_evaluate(node->op) ? operand_count(node) : -1;
    return count < 0 || lays_out_weight(node, 3) ? NULL
                                                 : evaluated(rw, node, MAX(count, SMALL_RESULT));
}

bool fold_constant(Rewriter *rw)
{
    Value *result = output(rw->root, 0);
    if (!op_inputs(rw->root->op) || rw->root->output_count != 1 || is_graph_output(result))
        return false;
    const Tensor *tensor = known_result(rw, rw->root);
    return tensor && replace(result, shared_constant(rw, emit_weight(rw, "folded", tensor)));
}

/* Sizes are taken from the graph's inputs, in one spelling. So they are computed once for all
 * layers, and no activation is kept for the sake of its shape. */
bool rebuild_sizes(Rewriter *rw)
{
    const Node *node = rw->root;
    Value *result = output(node, 0);
    if (!op_inputs(node->op) || !result || result->type.dtype != I64 || !result->type.elements ||
        is_graph_output(result) || (node->op == OP_Shape && input(node, 0)->as_input))
        return false;
    Dims dims = {.at = (Dim *)result->type.elements, .count = (size_t)tracked_count(&result->type)};
    EACH (dim, dims)
        if (!dim_comes_from_inputs(*dim))
            return false;
    Value *rebuilt = result->type.rank ? emit_sizes(rw, dims) : emit_size(rw, dims.at[0]);
    return rebuilt != result && replace(result, rebuilt);
}
