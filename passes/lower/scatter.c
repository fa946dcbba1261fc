/* Lowers TensorScatter to ScatterElements. */
#include "base/text.h"
#include "passes/lower/layout.h"
#include "passes/lower/lowerings.h"

Value *emit_scatter(Rewriter *rw, Value *cache, Value *update, Value *slots, int axis)
{
    Int64s broadcast_axes = {0};
    for (int other = 1; other < cache->type.rank; other++)
        if (other != axis)
            PUSH(rw->arena, &broadcast_axes, other);
    if (broadcast_axes.count)
        slots = emit_unsqueeze(rw, slots, broadcast_axes);
    Value *indices = APPLY(Expand, slots, APPLY(Shape, update));
    return emit(rw, OP_ScatterElements, IN(cache, indices, update), ATTRS(INT(axis, axis)));
}

const char *lower_scatter(Rewriter *rw)
{
    Node *node = rw->root;
    Value *cache = input(node, 0), *update = input(node, 1), *write_indices = input(node, 2);
    const char *mode = attr_string(node, "mode", "linear");
    int axis = axis_of((Call){.node = node}, -2);
    if (axis < 1)
        return "its rank is not known, or its axis is the batch axis";
    if (!equals(mode, "linear") && !equals(mode, "circular"))
        return "its mode is neither linear nor circular";
    Value *starts = write_indices ? write_indices : emit_ints(rw, INTS(0));
    Value *slots = emit_slots_from(rw, starts, emit_size_of(rw, update, axis));
    if (equals(mode, "circular"))
        slots = APPLY(Mod, slots, emit_size_of(rw, cache, axis));
    replace(output(node, 0), emit_scatter(rw, cache, update, slots, axis));
    return NULL;
}
