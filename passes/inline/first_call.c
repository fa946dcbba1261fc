/* A merged decoder ignored the past of its first call, and some callers pass one token of zeros
 * there. The passes so far took that past to be empty. This makes it so, and undoes that in
 * an earlier result whose attention is to be fused again. */
#include "passes/inline/merged.h"

#include "engine/pipeline.h"
#include "model/states.h"
#include "passes/passes.h"
#include "shapes/infer.h"
#include "survey/interface.h"

/* The sizes that a Shape gives, with a length of 0 in the first call. */
static void ignore_length(Rewriter *rw, Node *shape, Value *has_past)
{
    if (!shape_op_reads((Call){.node = shape}, KV_LENGTH_AXIS))
        return;
    int first, count;
    shape_op_axes((Call){.node = shape}, &first, &count);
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

/* ---- Undoing it ---- */

/* The flag, as a size, if the node is ignore_cache()'s Slice; else NULL. */
static Value *flag_of_slice(const Node *slice)
{
    const Node *end = slice->op == OP_Slice ? made_by(input(slice, SLICE_ENDS), OP_Mul) : NULL;
    bool fits = end && scalar_is(input(end, 1), INT32_MAX) &&
                scalar_is(input(slice, SLICE_STARTS), 0) &&
                scalar_is(input(slice, SLICE_AXES), KV_LENGTH_AXIS) && !input(slice, SLICE_STEPS);
    return fits ? input(end, 0) : NULL;
}

/* The model's input that emit_flag_as_size() made this of, or NULL. */
static Value *flag_behind(const Value *size)
{
    const Node *reshape = made_by(size, OP_Reshape);
    const Node *cast = made_by(reshape ? input(reshape, 0) : size, OP_Cast);
    Value *flag = cast ? input(cast, 0) : NULL;
    return flag && flag->as_input && !flag->graph->owner && flag->type.dtype == BOOL ? flag : NULL;
}

typedef struct Undoing {
    Arena *arena;
    Value *has_past; /* as a size */
    Nodes nodes;     /* each passes on its cache, or that cache's length, in later calls */
    bool has_lowered_gqa;
} Undoing;

static bool note_length(Undoing *undoing, const Node *shape)
{
    if (!shape_op_reads((Call){.node = shape}, KV_LENGTH_AXIS))
        return true;
    EACH_USE (use, output(shape, 0)) {
        if (!dim_is(last_dim(use->value), 1) ||
            other_factor(use->node, use->value) != undoing->has_past)
            return false;
        PUSH(undoing->arena, &undoing->nodes, use->node);
    }
    return true;
}

/* False if some reader of the cache sees it in the first call too. */
static bool note_readers(Undoing *undoing, const Value *cache)
{
    EACH_USE (use, cache) {
        if (use->node && use->node->op == OP_Shape) {
            if (!note_length(undoing, use->node))
                return false;
        } else if (use->node && flag_of_slice(use->node) == undoing->has_past) {
            PUSH(undoing->arena, &undoing->nodes, use->node);
        } else {
            return false;
        }
    }
    return true;
}

/* A lowered GroupQueryAttention scatters into a Concat of the past, perhaps cut to length. */
static bool is_scattered_into(const Value *past)
{
    const Node *concat = sole_reader(past);
    const Node *next = concat && concat->op == OP_Concat ? sole_reader(output(concat, 0)) : NULL;
    next = next && next->op == OP_Slice ? sole_reader(output(next, 0)) : next;
    return next && next->op == OP_ScatterElements;
}

bool expose_first_past(Rewriter *rw)
{
    if (rw->state)
        return true;
    Model *model = rw->model;
    Undoing undoing = {.arena = rw->arena};
    MergedDecoder merged = {0};
    EACH (cache, model->graph->inputs) {
        const Node *slice = (*cache)->type.rank == KV_RANK ? sole_reader(*cache) : NULL;
        Value *has_past = slice ? flag_of_slice(slice) : NULL;
        if (!slice || !flag_behind(has_past))
            continue;
        if (!undoing.has_past)
            undoing.has_past = has_past;
        if (!note_readers(&undoing, *cache))
            return true;
        undoing.has_lowered_gqa |= is_scattered_into(output(slice, 0)) &&
                                   target_can(&rw->settings->target, CAN_GQA, (*cache)->type.dtype);
        PUSH(&model->arena, &merged.caches, *cache);
    }
    if (!undoing.has_lowered_gqa)
        return true;
    merged.has_past = flag_behind(undoing.has_past);
    EACH (node, undoing.nodes)
        replace(output(*node, 0),
                (*node)->op == OP_Slice ? input(*node, 0) : other_factor(*node, undoing.has_past));
    rw->state = arena_copy(&model->arena, &merged, 1, sizeof merged);
    if (!restore_invariants(model, rw->err))
        return false;
    find_interface(model);
    return true;
}
