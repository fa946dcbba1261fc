/* The head runs on each row's last real token, and the logits become [batch, 1, vocabulary]. */
#include "passes/passes.h"

#include "engine/build.h"
#include "shapes/infer.h"
#include "survey/outline.h"

/* The product that an output comes from, through nodes that take nothing else but constants. */
static Node *find_head(Value *logits, Values *path, Arena *arena)
{
    for (Value *value = logits; value->producer && (value == logits || sole_reader(value));) {
        Node *node = value->producer;
        PUSH(arena, path, value);
        if (op_is(node->op, IS_MATMUL))
            return node->op != OP_Einsum && !attr_int(node, "transA", 0) &&
                           input(node, 0)->type.rank == 3
                       ? node
                       : NULL;
        int varying = 0;
        for (int i = 0; op_is(node->op, MAPS | BROADCASTS) && i < node->input_count; i++) {
            bool is_fixed =
                !input(node, i) || (constant_of(input(node, i)) && input(node, i)->type.rank <= 1);
            value = is_fixed ? value : input(node, i);
            varying += !is_fixed;
        }
        if (varying != 1)
            break;
    }
    return NULL;
}

/* Each row's last real token among the new ones, as [batch, 1]. */
static Value *emit_last_real(Rewriter *rw, const Outline *outline, Value *x)
{
    Value *mask = emit_cast(rw, outline->decoder.mask, I64), *one = emit_scalar(rw, I64, 1),
          *axis = emit_ints(rw, INTS(1));
    Value *sequence = emit(rw, OP_Gather, IN(emit(rw, OP_Shape, IN(x), NO_ATTRS), axis), NO_ATTRS),
          *count;
    if (outline->convention == MASK_COUNTS_TOKENS) {
        /* Fewer real tokens than new ones mean a first call, padded on the right. The new tokens
         * are counted from ones, since copying a size to the device would end graph capture. */
        Value *ones = APPLY(Max, mask, one);
        Value *fresh = APPLY(Slice, ones, emit_ints(rw, INTS(0)), sequence, axis);
        Value *real_count = emit_on_axes(rw, OP_ReduceSum, mask, INTS(1), NO_ATTRS);
        Value *fresh_count = emit_on_axes(rw, OP_ReduceSum, fresh, INTS(1), NO_ATTRS);
        count = APPLY(Max, APPLY(Min, real_count, fresh_count), one);
    } else {
        Value *start = emit(rw, OP_Neg, IN(sequence), NO_ATTRS);
        Value *real =
            emit(rw, OP_Slice, IN(mask, start, emit_ints(rw, INTS(INT64_MAX)), axis), NO_ATTRS);
        Value *ones = emit(rw, OP_Max, IN(real, one), NO_ATTRS);
        Value *numbers =
            emit(rw, OP_Mul, IN(real, emit(rw, OP_CumSum, IN(ones, one), NO_ATTRS)), NO_ATTRS);
        count = emit_on_axes(rw, OP_ReduceMax, numbers, INTS(1), NO_ATTRS);
    }
    return emit(rw, OP_Sub, IN(count, one), NO_ATTRS);
}

static Value *emit_last_token(Rewriter *rw, const Outline *outline, Value *x)
{
    if (outline->convention == MASK_ABSENT)
        return emit_slice(rw, x, 1, -1, INT64_MAX);
    Value *index =
        emit_on_axes(rw, OP_Unsqueeze, emit_last_real(rw, outline, x), INTS(2), NO_ATTRS);
    Value *width = emit_slice(rw, emit(rw, OP_Shape, IN(x), NO_ATTRS), 0, 2, 3);
    return emit(rw, OP_GatherElements, IN(x, emit(rw, OP_Expand, IN(index, width), NO_ATTRS)),
                ATTRS(INT(axis, 1)));
}

/* A product that some attention does not lead up to is a layer's, though it is an output too. */
static bool follows_all_layers(Rewriter *rw, const Decoder *decoder, Value *x)
{
    const bool *upstream = find_upstream(rw->model, (Values){.at = &x, .count = 1}, rw->arena);
    EACH (attention, decoder->attentions)
        if (attention->node->graph == x->graph && !upstream[attention->query->id])
            return false;
    return true;
}

static bool is_only_an_output(Rewriter *rw, const Value *logits)
{
    for (const Use *use = logits->uses; use; use = use->next)
        if (use->node || output_of(use)->graph != logits->graph)
            return decline(rw, "the graph goes on to read '%s', for all tokens", logits->name);
    return true;
}

static bool can_find_last_token(Rewriter *rw, const Outline *outline, const Value *x)
{
    const Value *tokens = outline->decoder.tokens;
    if (!dim_is_number(x->type.dims[0]) && dim_equal(x->type.dims[0], tokens->type.dims[1]))
        return decline(rw, "the head's input is not [batch, new, width]");
    return outline->convention != MASK_UNKNOWN ||
           decline(rw, "no mask [batch, total] of ones and zeros is known to tell which of the new "
                       "tokens are padding");
}

bool keep_last_token_logits(Rewriter *rw)
{
    Outline outline = outline_model(rw->model, rw->arena);
    rw->scope = "last_token/";
    EACH (out, rw->model->graph->outputs) {
        Value *logits = (*out)->use.value;
        const Declaration *declared = (*out)->declared;
        Values path = {0};
        Node *head = outline.decoder.tokens && outline.decoder.caches.count
                         ? find_head(logits, &path, rw->arena)
                         : NULL;
        if (!head || sources_of(&outline.decoder.flow, input(head, 1)) ||
            !follows_all_layers(rw, &outline.decoder, input(head, 0)))
            continue;
        rw->root = head;
        if (declared->rank == 3 && declared->dims[1].size == 1) {
            already_done(rw);
            continue;
        }
        if (!is_only_an_output(rw, logits) || !can_find_last_token(rw, &outline, input(head, 0)))
            continue;
        set_input(head, 0, emit_last_token(rw, &outline, input(head, 0)));
        EACH (value, path)
            (*value)->described = NULL;
        declare_size(logits, 1, 1);
        rw->tally->taken++;
    }
    warn_if_fruitless(rw, "no output is the result of a decoder's head");
    return true;
}
