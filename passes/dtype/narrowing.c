/* A mask is set up in f32, so its fill may pass many nodes before it is cast to the asked type and
 * would overflow. This finds, backwards, the values from which such a Cast is reached. */
#include "passes/dtype/chooser.h"

typedef struct Narrowing {
    const Chooser *chooser;
    bool *is_narrowed; /* by value id: it gets the asked type, or what is made of it does */
} Narrowing;

/* An IsNarrowed, whose context is the Narrowing. */
static bool is_narrowed_through(const void *context, const Use *use)
{
    const Narrowing *narrowing = context;
    const Chooser *chooser = narrowing->chooser;
    const Node *node = use->node;
    if (chooser->choice->retyping.of_port[use->value->id] == chooser->asked ||
        read_as(chooser, use) == chooser->asked)
        return true;
    if (!node) {
        const Value *port = port_of(output_of(use));
        return output_of(use)->graph->owner && (!port || narrowing->is_narrowed[port->id]);
    }
    /* The results of these no longer hold the sentinel. */
    if (node->op == OP_Softmax || op_is(node->op, READS_SHAPE_ONLY | IS_ATTENTION) ||
        is_read_as_bound(use))
        return false;
    for (int i = 0; i < node->output_count; i++)
        if (output(node, i) && narrowing->is_narrowed[output(node, i)->id])
            return true;
    return has_subgraphs(node);
}

bool saturate_narrowed_sentinels(const Chooser *chooser)
{
    Rewriter *rw = chooser->rw;
    Narrowing narrowing = {.chooser = chooser,
                           .is_narrowed = NEW(rw->arena, bool, rw->model->value_count)};
    for (size_t n = chooser->nodes.count; n--;) {
        const Node *node = chooser->nodes.at[n];
        for (int i = 0; i < node->output_count; i++) {
            const Value *result = output(node, i);
            if (!result)
                continue;
            EACH_USE (use, result)
                narrowing.is_narrowed[result->id] |= is_narrowed_through(&narrowing, use);
        }
    }
    return saturate_sentinels(chooser->numbers.sentinels, is_narrowed_through, &narrowing);
}
