/* Constant folding, and shape arithmetic that follows from the sizes of the model's inputs. */
#include "passes/clean_up/rules.h"

#include "eval/evaluate.h"
#include "shapes/infer.h"

#include <math.h>

/* In elements. A result may be as large as its operands together, or else small. */
enum { LARGEST_OPERANDS = 1 << 15, SMALL_RESULT = 1 << 10 };
/* The most Transposes and Concats that are looked through, between a weight and its MatMul. */
enum { LAYOUT_DEPTH = 3 };

static bool rearranges(const Node *node)
{
    return node && (node->op == OP_Transpose || node->op == OP_Concat);
}

/* Whether a node only arranges the weight of a MatMul. That layout is for later passes to decide.
 */
static bool lays_out_weight(const Node *node, int depth)
{
    if (!rearranges(node) || depth == 0)
        return false;
    EACH_USE (use, output(node, 0))
        if (use->node && (op_is(use->node->op, IS_MATMUL) || lays_out_weight(use->node, depth - 1)))
            return true;
    return false;
}

/* Whether all inputs are small constants; sets *total to their number of elements. One that is not
 * very small must have no other reader, or the model would grow. */
static bool has_small_operands(const Node *node, int64_t *total)
{
    *total = 0;
    for (int i = 0; i < node->input_count; i++) {
        if (!input(node, i))
            continue;
        const Tensor *tensor = constant_of(input(node, i));
        if (!tensor || !dtype_is_number(tensor->dtype) || tensor->rank > MAX_RANK)
            return false;
        *total += tensor_count(tensor);
        if (*total > LARGEST_OPERANDS ||
            (tensor_count(tensor) > SMALL_RESULT && !sole_reader(input(node, i))))
            return false;
    }
    return true;
}

/* The result of a node whose inputs are constants. NULL if it has more than `limit` elements, or
 * cannot be computed; an input that cannot be read is left for the writer to report. */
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

/* The result as shape inference has tracked it, if all its elements are numbers; else NULL. */
static const Tensor *inferred_result(Rewriter *rw, const Type *type)
{
    if (!type->elements)
        return NULL;
    for (int i = 0; i < tracked_count(type); i++)
        if (!dim_is_number(type->elements[i]))
            return NULL;
    const int64_t no_sizes[ROLE_COUNT] = {0};
    Array array;
    if (!array_of_elements(&array, type, no_sizes))
        return NULL;
    const Tensor *tensor = array_to_tensor(&rw->model->arena, &array);
    array_free(&array);
    return tensor;
}

static const Tensor *known_result(Rewriter *rw, const Node *node)
{
    const Type *type = &output(node, 0)->type;
    const Tensor *inferred = inferred_result(rw, type);
    if (inferred)
        return inferred;
    /* Two operators may share a quantized weight in two shapes. Folding would store it twice. */
    if (node->op == OP_Reshape && type->dtype == U8 && !sole_reader(input(node, 0)))
        return NULL;
    int64_t elements;
    if (!can_evaluate(node->op) || !has_small_operands(node, &elements) ||
        lays_out_weight(node, LAYOUT_DEPTH))
        return NULL;
    return evaluated(rw, node, MAX(elements, SMALL_RESULT));
}

bool fold_constant(Rewriter *rw)
{
    Value *result = output(rw->root, 0);
    if (!is_computation(rw->root) || rw->root->output_count != 1 || is_graph_output(result))
        return false;
    const Tensor *tensor = known_result(rw, rw->root);
    return tensor && replace(result, shared_constant(rw, emit_weight(rw, "folded", tensor)));
}

/* Shape arithmetic is rebuilt from the shapes of the graph's inputs, always in the same way. So it
 * is computed once for all layers, and no activation is kept alive for the sake of its shape. */
bool rebuild_sizes(Rewriter *rw)
{
    const Node *node = rw->root;
    Value *result = output(node, 0);
    if (!is_computation(node) || !result || result->type.dtype != I64 || !result->type.elements ||
        is_graph_output(result) || (node->op == OP_Shape && input(node, 0)->as_input))
        return false;
    Dims dims = {.at = (Dim *)result->type.elements, .count = (size_t)tracked_count(&result->type)};
    EACH (dim, dims)
        if (!dim_comes_from_inputs(*dim))
            return false;
    Value *rebuilt = result->type.rank ? emit_sizes(rw, dims) : emit_size(rw, dims.at[0]);
    return rebuilt != result && replace(result, rebuilt);
}
