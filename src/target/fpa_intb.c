#include "target/fpa_intb.h"

#include "model/weight.h"
#include "target/needs.h"

/* The runtime hands them any whole number of blocks, but they work in tiles. Ran on 1.32: half a
 * tile gives NaN, or an error. */
enum { BLOCK = 32, TILE = 64 };

FpaIntb fpa_intb_for(const Model *model)
{
    FpaIntb found = {0};
    EACH_GRAPH (graph, model)
        EACH_NODE (node, graph) {
            if (named_op(node) != OP_MatMulNBits)
                continue;
            NbitsForm form = nbits_form(node);
            if (form.block_size != BLOCK || (form.dtype != F16 && form.dtype != BF16))
                continue;
            if (form.k % TILE == BLOCK)
                found.spoiler = node;
            else if (!view_named_weight(node).zero_points)
                found.dtype = form.dtype;
        }
    return found;
}
