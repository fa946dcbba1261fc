#include "passes/attention/absorb.h"

bool may_absorb(Rewriter *rw, const Attention *attention, Dtype dtype)
{
    const Node *parts[] = {attention->qk_matmul, attention->node, attention->result_node};
    for (size_t i = 0; i < COUNT(parts); i++)
        if (parts[i] && keeps_dtype(rw->exclusions, parts[i]) &&
            output(parts[i], 0)->type.dtype != dtype)
            return decline(rw, "--dtype-exclude keeps %s '%s' in %s", parts[i]->type,
                           node_label(parts[i]), dtype_name(output(parts[i], 0)->type.dtype));
    return true;
}
