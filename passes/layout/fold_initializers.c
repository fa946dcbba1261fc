/* fold-initializers: a Transpose or a Concat of weights becomes one weight. Nothing is read here;
 * the new weight is a recipe that the writer runs. */
#include "passes/passes.h"

#include "engine/build.h"
#include "weights/rearrange.h"

/* A shared vector below this many bytes may be copied. */
enum { SMALL_CONSTANT = 256 };

static bool reads_only_weights(const Node *node)
{
    for (int i = 0; i < node->input_count; i++)
        if (!input(node, i) || !input(node, i)->tensor)
            return false;
    return true;
}

static bool may_fold(Rewriter *rw, const Value *weight)
{
    const Tensor *tensor = weight->tensor;
    if (weight->as_input)
        return decline(rw, "the caller may override '%s', which is a graph input", weight->name);
    if (!tensor_has_axes(tensor))
        return decline(rw, "the %s elements of '%s' cannot be rearranged",
                       dtype_name(tensor->dtype), weight->name);
    if (!sole_reader(weight) && (tensor->size >= SMALL_CONSTANT || tensor->rank > 1))
        return decline(rw, "'%s' is also read elsewhere, so folding would store it twice",
                       weight->name);
    return true;
}

/* NULL if the node's operands do not fit its attributes. */
static const Tensor *result_of(Rewriter *rw, const Node *node)
{
    Arena *arena = &rw->model->arena;
    Call call = {.node = node};
    if (node->op == OP_Transpose) {
        int64_t perm[MAX_RANK];
        return perm_of(call, perm) ? tensor_transpose(arena, input(node, 0)->tensor, perm) : NULL;
    }
    Tensors parts = {0};
    for (int i = 0; i < node->input_count; i++)
        PUSH(rw->arena, &parts, input(node, i)->tensor);
    int axis = axis_of(call, 0);
    return axis < 0 ? NULL : tensor_concat(arena, parts, axis);
}

/* transpose(w), concat(w1, w2, ...)  =>  one weight */
static bool fold_initializer(Rewriter *rw)
{
    Node *node = rw->root;
    if ((node->op != OP_Transpose && node->op != OP_Concat) || !reads_only_weights(node))
        return false;
    for (int i = 0; i < node->input_count; i++)
        if (!may_fold(rw, input(node, i)))
            return false;
    if (is_graph_output(output(node, 0)))
        return decline(rw, "the node's result is a graph output");
    const Tensor *folded = result_of(rw, node);
    if (!folded)
        return decline(rw, "the shapes of its inputs do not fit its axes");
    if (node->op == OP_Concat && !fits_target(rw, folded->size))
        return false;
    /* It is named for the weight, which says more than an exporter's name for a Transpose. */
    const char *name = arena_printf(rw->arena, "%s_%s", input(node, 0)->name,
                                    node->op == OP_Concat ? "joined" : "T");
    replace_value(output(node, 0), emit_weight(rw, name, folded));
    erase_if_dead(node);
    return true;
}

bool fold_initializers(Rewriter *rw)
{
    apply_rule(rw, fold_initializer);
    return true;
}
