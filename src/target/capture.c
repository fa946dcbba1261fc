#include "target/capture.h"

#include "base/text.h"
#include "schema/schema.h"
#include "target/support.h"

/* Whether the kernel reads this input on the host. */
static bool is_read_on_host(const Node *node, int index)
{
    switch (node->op) {
    case OP_ConstantOfShape:
    case OP_Range: return true;
    case OP_CumSum:
    case OP_Expand:
    case OP_OneHot:
    case OP_Tile:
    case OP_TopK:
    case OP_Trilu: return index == 1;
    case OP_Pad:
    case OP_Slice:
    case OP_Split: return index > 0;
    case OP_GroupQueryAttention: return index == GQA_TOTAL_SEQUENCE_LENGTH;
    default: return index > 0 && op_is(node->op, RESHAPES | REDUCES);
    }
}

/* Whether its data decides how many results it has. */
static bool counts_its_results(const Node *node)
{
    static const char *const types[] = {"Compress", "NonMaxSuppression", "NonZero", "Unique"};
    for (size_t i = 0; i < COUNT(types); i++)
        if (equals(node->type, types[i]))
            return true;
    return false;
}

/* Marks its results in `is_size` if the node computes sizes. False if it needs a copy. */
static bool place(const Node *node, bool *is_size)
{
    bool takes_sizes = false, takes_data = false;
    for (int i = 0; i < node->input_count; i++) {
        const Value *x = input(node, i);
        if (!x || constant_of(x))
            continue;
        if (is_read_on_host(node, i) && !is_size[x->id])
            return false;
        if (!is_read_on_host(node, i))
            *(is_size[x->id] ? &takes_sizes : &takes_data) = true;
    }
    for (int i = 0; i < node->output_count; i++)
        if (output(node, i))
            is_size[output(node, i)->id] = takes_sizes || op_is(node->op, READS_SHAPE_ONLY);
    return !(takes_sizes && takes_data);
}

bool can_be_captured(const Model *model, const Provider *provider, Arena *arena)
{
    bool *is_size = NEW(arena, bool, model->value_count);
    Judge judge = judge_for(provider, arena);
    EACH_NODE (node, model->graph) {
        if (counts_its_results(node) || has_subgraphs(node) || !place(node, is_size))
            return false;
        bool is_on_host = output(node, 0) && is_size[output(node, 0)->id];
        if (!is_on_host && judge_node(&judge, node).native_since > newest_release())
            return false;
    }
    return true;
}
