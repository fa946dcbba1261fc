#include "engine/opset.h"

#include "engine/upgrades.h"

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

bool raise_opset(Rewriter *rw, int64_t opset)
{
    Model *model = rw->model;
    int64_t from = opset_of(rw);
    if (from >= opset)
        return true;
    assert(opset >= OLDEST_UPGRADED_TO && opset <= NEWEST_UPGRADED_TO);
    import_opset(model, "", opset);
    EACH (import, model->opsets)
        if (is_onnx_domain(import->domain))
            import->version = opset;
    model->ir_version = MAX(model->ir_version, ir_version_for(opset));

    Node *root = rw->root;
    EACH_GRAPH (graph, model) {
        EACH_NODE (node, graph) {
            rw->root = node;
            const char *obstacle = function_called_by(node)       ? "it calls a local function"
                                   : is_onnx_domain(node->domain) ? upgrade_node(rw, from)
                                                                  : NULL;
            if (obstacle)
                return fail(rw->err,
                            "%s: %s needs opset %" PRId64
                            ", to which %s '%s' cannot be upgraded: %s; export at that opset",
                            model->path, rw->tally->pass, opset, node->type, node_label(node),
                            obstacle);
        }
    }
    rw->root = root;
    model->functions.count = 0;
    return true;
}
