#include "engine/opset.h"

#include "attention/decoder.h"
#include "engine/upgrades.h"
#include "ir/inline.h"
#include "target/support.h"

#include <assert.h>
#include <inttypes.h>

int64_t ir_version_for(int64_t opset)
{
    enum { OLDEST_IR_VERSION = 3 };
    static const int64_t first_opset_of[] = {
        [4] = 9,   [5] = 10,  [6] = 11,  [7] = 12,  [8] = 15,  [9] = 19,
        [10] = 21, [11] = 23, [12] = 24, [13] = 25, [14] = 28,
    };
    int64_t ir_version = (int64_t)COUNT(first_opset_of) - 1;
    while (ir_version > OLDEST_IR_VERSION && opset < first_opset_of[ir_version])
        ir_version--;
    return ir_version;
}

/* A local function that has an operator's name is there for the runtimes that lack the operator. */
static bool needs_its_function(const Node *node, void *context)
{
    Rewriter *rw = context;
    Node alone = *node;
    alone.function = NULL;
    Judge judge = judge_for(rw->settings->target.provider, rw->arena);
    return function_called_by(node) ||
           judge_node(&judge, &alone).since > rw->settings->target.version;
}

static bool inline_functions(Rewriter *rw)
{
    if (!rw->model->functions.count)
        return true;
    if (!inline_calls(rw->model, needs_its_function, rw, rw->err))
        return fail_in(rw->err, "%s", rw->model->path);
    infer_shapes(rw->model);
    return true;
}

/* For the target onnx-standard, the audit passes whatever the standard allows. But raising the
 * opset must not take a model off ONNX Runtime, unless it was asked for in a type that the CPU
 * lacks. */
static bool loses_its_kernel(const Rewriter *rw, Judge *judge, const Node *node, int64_t from)
{
    bool is_for_others = rw->settings->dtype == BF16;
    EACH_FORMAT (format)
        is_for_others |=
            asks_for_format(rw->settings, format) && capability_for(format) == CAN_MATMUL_FP4;
    return !is_for_others && !node->erased && judge_node(judge, node).is_only_standard &&
           !judge_types_at(judge, node, from).is_only_standard;
}

/* Upgrades rw->root. Returns NULL, or why it cannot. */
static const char *upgrade_root(Rewriter *rw, Judge *judge, int64_t from)
{
    const Node *node = rw->root;
    if (function_called_by(node))
        return "its local function cannot be inlined";
    const char *obstacle = is_onnx_domain(node->domain) ? upgrade_node(rw, from) : NULL;
    if (!obstacle && loses_its_kernel(rw, judge, node, from))
        return "ONNX Runtime has no kernel for it there";
    return obstacle;
}

bool raise_opset(Rewriter *rw, int64_t opset)
{
    Model *model = rw->model;
    int64_t from = opset_of(rw);
    if (from >= opset)
        return true;
    assert(opset >= OLDEST_UPGRADED_TO && opset <= NEWEST_UPGRADED_TO);
    if (!inline_functions(rw))
        return false;
    import_opset(model, "", opset);
    EACH (import, model->opsets)
        if (is_onnx_domain(import->domain))
            import->version = opset;
    model->ir_version = MAX(model->ir_version, ir_version_for(opset));

    Node *root = rw->root;
    Judge judge = judge_for(rw->settings->target.provider, rw->arena);
    EACH_GRAPH (graph, model) {
        EACH_NODE (node, graph) {
            rw->root = node;
            const char *obstacle = upgrade_root(rw, &judge, from);
            if (obstacle)
                return fail(rw->err,
                            "%s: %s needs opset %" PRId64
                            ", to which %s '%s' cannot be upgraded: %s; export at that opset",
                            model->path, model->editor, opset, node->type, node_label(node),
                            obstacle);
            node->function = NULL;
        }
    }
    rw->root = root;
    model->functions.count = 0;
    return true;
}
