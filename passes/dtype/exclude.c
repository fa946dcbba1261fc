/* --dtype-exclude. Nodes are marked before any pass renames them. */
#include "passes/passes.h"

#include <fnmatch.h>

static bool matches(const char *glob, const char *name)
{
    return *name && fnmatch(glob, name, 0) == 0;
}

/* Whether a node reads only constants and what marked nodes make of them. */
static bool only_prepares(const Node *node, const bool *is_excluded)
{
    for (int i = 0; i < node->input_count; i++)
        if (input(node, i) && !input(node, i)->tensor && !is_excluded[input(node, i)->id])
            return false;
    return true;
}

/* A weight keeps its type because its readers do, behind its Transpose and the like too. */
static void mark_readers(Rewriter *rw, bool *is_excluded)
{
    EACH_GRAPH (graph, rw->model) {
        EACH_NODE (node, graph) {
            bool reads_one = false;
            for (int i = 0; i < node->input_count; i++)
                reads_one |= input(node, i) && is_excluded[input(node, i)->id];
            if (reads_one)
                exclude_from_conversion(rw->exclusions, node);
            for (int i = 0; reads_one && i < node->output_count; i++)
                if (output(node, i))
                    is_excluded[output(node, i)->id] = only_prepares(node, is_excluded);
        }
    }
}

static bool mark_matches(Rewriter *rw, const char *glob, bool *is_excluded)
{
    bool has_match = false;
    EACH_GRAPH (graph, rw->model) {
        EACH (weight, graph->initializers)
            if (matches(glob, (*weight)->name))
                has_match = is_excluded[(*weight)->id] = true;
        EACH_NODE (node, graph) {
            if (matches(glob, node_label(node)) || matches(glob, node->type)) {
                exclude_from_conversion(rw->exclusions, node);
                has_match = true;
            }
            if (node->op == OP_Constant &&
                (keeps_dtype(rw->exclusions, node) || matches(glob, output(node, 0)->name)))
                has_match = is_excluded[output(node, 0)->id] = true;
        }
    }
    return has_match;
}

/* A call that is named hands its mark on to its body, and a body's nodes may be named too. So this
 * goes on both sides of inlining. */
bool prepare_dtype(Rewriter *rw)
{
    Strings globs = rw->settings->dtype_exclude;
    bool *has_match = NEW(rw->arena, bool, globs.count);
    for (int round = 0; round < 2; round++) {
        bool *is_excluded = NEW(rw->arena, bool, rw->model->value_count);
        for (size_t i = 0; i < globs.count; i++)
            has_match[i] |= mark_matches(rw, globs.at[i], is_excluded);
        /* Of a call that reads an excluded weight, only the nodes that read it are to stay. */
        if (round == 1)
            mark_readers(rw, is_excluded);
        else if (!expose_weights(rw))
            return false;
    }
    for (size_t i = 0; i < globs.count; i++)
        if (!has_match[i])
            return fail(rw->err, "%s: --dtype-exclude '%s' matches no node, weight or operator",
                        rw->model->path, globs.at[i]);
    return true;
}
