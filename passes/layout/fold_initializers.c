#include "passes/passes.h"

#include "engine/build.h"
#include "weights/rearrange.h"

/* A shared constant below this size may be copied. */
enum { SMALL_CONSTANT = 256 };

/* transpose(w), concat(w1, w2, ...)  =>  one weight, whose recipe the writer runs */
static bool fold_initializer(Rewriter *rw)
{
    Node *node = rw->root;
    if (node->op != OP_Transpose && node->op != OP_Concat)
        return false;
    Tensors parts = {0};
    for (int i = 0; i < node->input_count; i++) {
        if (!input(node, i) || !input(node, i)->tensor)
            return false;
        PUSH(rw->arena, &parts, input(node, i)->tensor);
    }
    for (int i = 0; i < node->input_count; i++) {
        const Value *weight = input(node, i);
        if (weight->as_input)
            return decline(rw, "the caller may override '%s', which is a graph input",
                           weight->name);
        if (!tensor_has_axes(weight->tensor))
            return decline(rw, "the %s elements of '%s' cannot be rearranged",
                           dtype_name(weight->tensor->dtype), weight->name);
        if (!sole_reader(weight) &&
            (weight->tensor->size >= SMALL_CONSTANT || weight->tensor->rank > 1))
            return decline(rw, "'%s' is also read elsewhere, and would be stored twice",
                           weight->name);
    }
    if (is_graph_output(output(node, 0)))
        return decline(rw, "its result is a graph output");

    int64_t perm[MAX_RANK];
    int axis = axis_of((Call){.node = node}, 0);
    const Tensor *folded = NULL;
    if (node->op == OP_Transpose ? perm_of((Call){.node = node}, perm) : axis >= 0)
        folded = node->op == OP_Transpose
                     ? tensor_transpose(&rw->model->arena, input(node, 0)->tensor, perm)
                     : tensor_concat(&rw->model->arena, parts, axis);
    if (!folded)
        return decline(rw, "its operands do not fit its axes");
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
