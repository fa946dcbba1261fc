/* Lowers TensorScatter to ScatterElements. */
#include "base/text.h"
#include "passes/lower/layout.h"
#include "passes/lower/lowerings.h"

Value *emit_scatter(Rewriter *rw, Value *cache, Value *fresh, Value *slots, int axis)
{
    Int64s others = {0};
    for (int other = 1; other < cache->type.rank; other++)
        if (other != axis)
            PUSH(rw->arena, &others, other);
    Value *indices =
        APPLY(Expand, others.count ? unsqueezed(rw, slots, others) : slots, APPLY(Shape, fresh));
    return emit(rw, OP_ScatterElements, IN(cache, indices, fresh), ATTRS(INT(axis, axis)));
}

const char *lower_scatter(Rewriter *rw)
{
    Node *node = rw->root;
    Value *cache = input(node, 0), *fresh = input(node, 1);
    const char *mode = attr_string(node, "mode", "linear");
    int axis = axis_of((Call){.node = node}, -2);
    if (axis < 1)
        return "its rank is not known, or its axis is the batch's";
    if (!equals(mode, "linear") && !equals(mode, "circular"))
        return "its mode is neither linear nor circular";
    Value *starts = input(node, 2) ? input(node, 2) : emit_ints(rw, INTS(0));
    Value *slots = slots_from(rw, starts, emit_size_of(rw, fresh, axis));
    if (equals(mode, "circular"))
        slots = APPLY(Mod, slots, emit_size_of(rw, cache, axis));
    replace(output(node, 0), emit_scatter(rw, cache, fresh, slots, axis));
    return NULL;
}
