#include "engine/opset.h"

#include "attention/decoder.h"
#include "engine/upgrades.h"
#include "ir/inline.h"
#include "target/support.h"

#include <assert.h>
#include <inttypes.h>

int64_t ir_version_for(int64_t opset)
{
    static const struct {
        int64_t first_opset, ir_version;
    } releases[] = {{28, 14}, {25, 13}, {24, 12}, {23, 11}, {21, 10}, {19, 9},
                    {15, 8},  {12, 7},  {11, 6},  {10, 5},  {9, 4}};
    for (size_t i = 0; i < COUNT(releases); i++)
        if (opset >= releases[i].first_opset)
            return releases[i].ir_version;
    return 3;
}

/* A function that has an operator's name is there for the runtimes that lack the operator. */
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

/* The last check lets pass whatever the standard allows, if that is the target. But a result is
 * still to run on ONNX Runtime, unless it was asked for in a type that the CPU lacks. */
static bool loses_its_kernel(const Rewriter *rw, Judge *judge, const Node *node, int64_t from)
{
    const Format *format = rw->settings->format;
    bool is_for_others =
        rw->settings->dtype == BF16 || (format && capability_for(format) == CAN_MATMUL_FP4);
    return !is_for_others && !node->erased && judge_node(judge, node).is_only_standard &&
           !judge_types_at(judge, node, from).is_only_standard;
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
            const char *obstacle = function_called_by(node) ? "its local function cannot be inlined"
                                   : is_onnx_domain(node->domain) ? upgrade_node(rw, from)
                                                                  : NULL;
            if (!obstacle && loses_its_kernel(rw, &judge, node, from))
                obstacle = "ONNX Runtime has no kernel for it there";
            if (obstacle)
                return fail(rw->err,
                            "%s: %s needs opset %" PRId64
                            ", to which %s '%s' cannot be upgraded: %s; export at that opset",
                            model->path, rw->tally->pass, opset, node->type, node_label(node),
                            obstacle);
            node->function = NULL;
        }
    }
    rw->root = root;
    model->functions.count = 0;
    return true;
}
