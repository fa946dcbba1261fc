/* --dtype-exclude. Nodes are marked before any pass renames them. */
#include "passes/passes.h"

#include "base/glob.h"
#include "engine/expose.h"

static bool matches(const char *glob, const char *name)
{
    return *name && glob_matches(glob, name);
}

/* Whether a node reads only constants, and what is made of excluded weights. */
static bool only_prepares(const Node *node, const bool *is_excluded)
{
    for (int i = 0; i < node->input_count; i++)
        if (input(node, i) && !input(node, i)->tensor && !is_excluded[input(node, i)->id])
            return false;
    return true;
}

/* A weight keeps its type only if its readers do, so those are excluded. So are the readers behind
 * a node that only prepares the weight, such as its Transpose. */
static void mark_readers(Rewriter *rw, bool *is_excluded)
{
    EACH_GRAPH (graph, rw->model) {
        EACH_NODE (node, graph) {
            bool reads_excluded = false;
            for (int i = 0; i < node->input_count; i++)
                reads_excluded |= input(node, i) && is_excluded[input(node, i)->id];
            if (!reads_excluded)
                continue;
            exclude_from_conversion(rw->exclusions, node);
            for (int i = 0; i < node->output_count; i++)
                if (output(node, i))
                    is_excluded[output(node, i)->id] = only_prepares(node, is_excluded);
        }
    }
}

static bool mark_matches(Rewriter *rw, const char *glob, bool *is_excluded)
{
    bool has_match = false;
    EACH_GRAPH (graph, rw->model) {
        EACH (weight, graph->initializers) {
            if (matches(glob, (*weight)->name)) {
                is_excluded[(*weight)->id] = true;
                has_match = true;
            }
        }
        EACH_NODE (node, graph) {
            if (matches(glob, node_label(node)) || matches(glob, node->type)) {
                exclude_from_conversion(rw->exclusions, node);
                has_match = true;
            }
            if (node->op == OP_Constant &&
                (keeps_dtype(rw->exclusions, node) || matches(glob, output(node, 0)->name))) {
                is_excluded[output(node, 0)->id] = true;
                has_match = true;
            }
        }
    }
    return has_match;
}

/* Returns the excluded weights, by value id. Sets `has_match` for each glob that matches. */
static bool *mark_all_matches(Rewriter *rw, Strings globs, bool *has_match)
{
    bool *is_excluded = NEW(rw->arena, bool, rw->model->value_count);
    for (size_t i = 0; i < globs.count; i++)
        has_match[i] |= mark_matches(rw, globs.at[i], is_excluded);
    return is_excluded;
}

/* A glob may name the call of a local function, which hands its mark on to the body, or a node
 * inside the body. So globs are matched both before and after inlining. */
bool prepare_dtype(Rewriter *rw)
{
    Strings globs = rw->settings->dtype_exclude;
    bool *has_match = NEW(rw->arena, bool, globs.count);
    mark_all_matches(rw, globs, has_match);
    if (!expose_weights(rw))
        return false;
    /* Only now: of a call that reads an excluded weight, only the nodes that read it are to stay.
     */
    mark_readers(rw, mark_all_matches(rw, globs, has_match));
    for (size_t i = 0; i < globs.count; i++)
        if (!has_match[i])
            return fail(rw->err, "%s: --dtype-exclude '%s' matches no node, weight or operator",
                        rw->model->path, globs.at[i]);
    return true;
}
