/* A merged decoder ignored the past of its first call, and some callers pass one token of zeros
 * there. The passes so far took that past to be empty. This makes it so. */
#include "passes/inline/merged.h"

#include "model/states.h"
#include "passes/passes.h"

/* The sizes that a Shape gives, with a length of 0 in the first call. */
static void ignore_length(Rewriter *rw, Node *shape, Value *has_past)
{
    int first, count;
    shape_op_axes((Call){.node = shape}, &first, &count);
    if (KV_LENGTH_AXIS < first || KV_LENGTH_AXIS >= first + count)
        return;
    Values factors = {0};
    for (int axis = first; axis < first + count; axis++)
        PUSH(rw->arena, &factors, axis == KV_LENGTH_AXIS ? has_past : emit_ints(rw, INTS(1)));
    Value *factor = count == 1 ? has_past : emit(rw, OP_Concat, factors, ATTRS(INT(axis, 0)));
    Value *given = emit(rw, OP_Shape, IN(input(shape, 0)), shape->attrs);
    replace(output(shape, 0), APPLY(Mul, given, factor));
}

static void ignore_cache(Rewriter *rw, Value *cache, Value *has_past)
{
    VEC(Use *) uses = {0};
    EACH_USE (use, cache)
        PUSH(rw->arena, &uses, use);
    EACH (use, uses) {
        if ((*use)->node->op == OP_Shape) {
            ignore_length(rw, (*use)->node, has_past);
            continue;
        }
        Value *end = APPLY(Mul, has_past, emit_ints(rw, INTS(INT32_MAX)));
        redirect_use(*use, APPLY(Slice, cache, emit_ints(rw, INTS(0)), end,
                                 emit_ints(rw, INTS(KV_LENGTH_AXIS))));
    }
}

bool ignore_first_past(Rewriter *rw)
{
    const MergedDecoder *merged = rw->state;
    /* The mask tells how much of a static cache counts. */
    if (!merged || has_static_cache(&rw->model->interface))
        return true;
    /* New nodes go before the root, which must outlast them. */
    rw->root = add_node(rw->model->graph, rw->model->graph->first, OP_Identity, 1, 1);
    rw->scope = "first_call/";
    Value *has_past = emit_flag_as_size(rw, merged->has_past);
    EACH (cache, merged->caches)
        ignore_cache(rw, *cache, has_past);
    erase_if_dead(rw->root);
    rw->model->interface.demands.has_past = merged->has_past;
    return true;
}
