#include "engine/opset.h"

#include "base/text.h"
#include "engine/build.h"

#include <inttypes.h>

/* Operators whose meaning or signature changed in ways that are not upgraded here. */
static const struct {
    int64_t opset;
    const char *type;
} unhandled[] = {
    {12, "Dropout"},
    {13, "Hardmax"},
    {13, "Resize"},
    {16, "RoiAlign"},
    {20, "DFT"},
    {20, "GridSample"},
    {21, "GroupNormalization"},
};

static void move_to_input(Rewriter *rw, const char *name)
{
    const Attr *attr = find_attr(rw->root, name, ATTR_INTS);
    if (attr)
        set_input(rw->root, 1, emit_ints(rw, (Int64s){(int64_t *)attr->ints, attr->count}));
    remove_attr(rw->root, name);
}

/* Upgrades rw->root from the opset before `opset`. */
static bool upgrade_node(Rewriter *rw, int64_t opset)
{
    Node *node = rw->root;
    for (size_t i = 0; i < COUNT(unhandled); i++)
        if (unhandled[i].opset == opset && equals(unhandled[i].type, node->type))
            return false;
    bool reduces = strncmp(node->type, "Reduce", strlen("Reduce")) == 0;
    if (opset == 13 ? node->op == OP_Squeeze || node->op == OP_Unsqueeze || node->op == OP_ReduceSum
                    : opset == 18 && reduces)
        move_to_input(rw, "axes");
    if (opset == 13 && node->op == OP_Split)
        move_to_input(rw, "split");
    if (opset == 18 && node->op == OP_Split && !input(node, 1))
        set_attr(node, (Attr)INT(num_outputs, node->output_count));
    if (opset == 14 && equals(node->type, "BatchNormalization"))
        return node->output_count == 1;
    /* These acted on all axes from `axis` on. */
    if (opset == 13 && (node->op == OP_Softmax || equals(node->type, "LogSoftmax"))) {
        int64_t axis = attr_int(node, "axis", 1);
        set_attr(node, (Attr)INT(axis, -1));
        return input(node, 0) && (axis == -1 || axis == input(node, 0)->type.rank - 1);
    }
    return true;
}

bool raise_opset(Rewriter *rw, int64_t opset)
{
    Model *model = rw->model;
    int64_t from = opset_of(rw);
    if (from >= opset)
        return true;
    Node *root = rw->root;
    EACH_GRAPH (graph, model) {
        EACH_NODE (node, graph) {
            rw->root = node;
            bool ok = !function_called_by(node);
            for (int64_t next = from + 1; ok && next <= opset && is_onnx_domain(node->domain);
                 next++)
                ok = upgrade_node(rw, next);
            if (!ok)
                return fail(rw->err,
                            "%s: %s needs opset %" PRId64
                            ", to which %s '%s' cannot be upgraded; export at that opset",
                            model->path, rw->tally->pass, opset, node->type, node_label(node));
        }
    }
    rw->root = root;
    EACH (import, model->opsets)
        if (is_onnx_domain(import->domain))
            import->version = opset;
    model->ir_version = MAX(model->ir_version, opset >= 24   ? 12
                                               : opset >= 23 ? 11
                                               : opset >= 21 ? 10
                                               : opset >= 19 ? 9
                                                             : 8);
    return true;
}
