/* The lm_head runs on each row's last real token, and the logits become [batch, 1, vocabulary]. */
#include "passes/passes.h"

#include "attention/decoder.h"
#include "engine/build.h"
#include "shapes/infer.h"

/* The one operand of an elementwise node that is no scalar or vector, or NULL. */
static Value *only_varying_operand(const Node *node)
{
    Value *varying = NULL;
    for (int i = 0; op_is(node->op, MAPS | BROADCASTS) && i < node->input_count; i++) {
        Value *operand = input(node, i);
        if (!operand || operand->type.rank == 0 || operand->type.rank == 1)
            continue;
        if (varying)
            return NULL;
        varying = operand;
    }
    return varying;
}

/* The MatMul that an output comes from, through a bias, a softcap and the like. */
static Node *find_lm_head(Value *logits, Values *path, Arena *arena)
{
    Value *value = logits;
    while (value && value->producer && (value == logits || sole_reader(value))) {
        Node *node = value->producer;
        PUSH(arena, path, value);
        if (op_is(node->op, IS_MATMUL)) {
            bool is_per_token = node->op != OP_Einsum && !attr_int(node, "transA", 0) &&
                                input(node, 0)->type.rank == 3;
            return is_per_token ? node : NULL;
        }
        value = only_varying_operand(node);
    }
    return NULL;
}

/* Each row's last real token among the new ones, as [batch, 1]. */
static Value *emit_last_real(Rewriter *rw, Value *x)
{
    const Interface *interface = &rw->model->interface;
    Value *mask = emit_cast(rw, interface->mask, I64);
    Value *one = emit_scalar(rw, I64, 1);
    Value *axis = emit_ints(rw, INTS(1));
    Value *sequence = APPLY(Gather, APPLY(Shape, x), axis);
    Value *count;
    if (interface->padding == PADDING_ON_THE_RIGHT) {
        /* Fewer real tokens than new ones mean a first call, padded on the right. The new tokens
         * are counted from ones, since copying a size to the device would end graph capture. */
        Value *ones = APPLY(Max, mask, one);
        Value *new_ones = APPLY(Slice, ones, emit_ints(rw, INTS(0)), sequence, axis);
        Value *real_count = emit_on_axes(rw, OP_ReduceSum, mask, INTS(1), NO_ATTRS);
        Value *new_count = emit_on_axes(rw, OP_ReduceSum, new_ones, INTS(1), NO_ATTRS);
        count = APPLY(Max, APPLY(Min, real_count, new_count), one);
    } else {
        /* Number the new tokens from 1, zero the padding, and take the largest. */
        Value *start = APPLY(Neg, sequence);
        Value *real = APPLY(Slice, mask, start, emit_ints(rw, INTS(INT64_MAX)), axis);
        Value *ones = APPLY(Max, real, one);
        Value *numbers = APPLY(Mul, real, APPLY(CumSum, ones, one));
        count = emit_on_axes(rw, OP_ReduceMax, numbers, INTS(1), NO_ATTRS);
    }
    return APPLY(Sub, count, one);
}

static Value *emit_last_token(Rewriter *rw, Value *x)
{
    if (rw->model->interface.padding == PADDING_NONE)
        return emit_slice(rw, x, 1, -1, INT64_MAX);
    Value *index = emit_on_axes(rw, OP_Unsqueeze, emit_last_real(rw, x), INTS(2), NO_ATTRS);
    Value *width = emit_slice(rw, emit(rw, OP_Shape, IN(x), NO_ATTRS), 0, 2, 3);
    return emit(rw, OP_GatherElements, IN(x, emit(rw, OP_Expand, IN(index, width), NO_ATTRS)),
                ATTRS(INT(axis, 1)));
}

/* A MatMul that some attention does not lead up to is a layer's, though it is an output too. */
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
            return decline(rw, "other nodes read '%s', and need it for all tokens", logits->name);
    return true;
}

static bool can_find_last_token(Rewriter *rw, const Value *x)
{
    const Value *tokens = rw->model->interface.tokens;
    if (!dim_is_number(x->type.dims[0]) && dim_equal(x->type.dims[0], tokens->type.dims[1]))
        return decline(rw, "the lm_head's input is not [batch, sequence, hidden]");
    return rw->model->interface.padding != PADDING_UNKNOWN ||
           decline(rw, "no attention mask [batch, total length] of ones and zeros was found to "
                       "tell which tokens are padding");
}

bool keep_last_token_logits(Rewriter *rw)
{
    const Interface *interface = &rw->model->interface;
    Decoder decoder = find_decoder(rw->model, rw->arena);
    rw->scope = "last_token/";
    EACH (out, rw->model->graph->outputs) {
        Value *logits = (*out)->use.value;
        const Declaration *declared = (*out)->declared;
        Values path = {0};
        Node *head = interface->tokens && interface->kv_caches.count
                         ? find_lm_head(logits, &path, rw->arena)
                         : NULL;
        if (!head || sources_of(&decoder.flow, input(head, 1)) ||
            !follows_all_layers(rw, &decoder, input(head, 0)))
            continue;
        rw->root = head;
        if (declared->rank == 3 && declared->dims[1].size == 1) {
            already_done(rw);
            continue;
        }
        if (!is_only_an_output(rw, logits) || !can_find_last_token(rw, input(head, 0)))
            continue;
        set_input(head, 0, emit_last_token(rw, input(head, 0)));
        EACH (value, path)
            (*value)->described = NULL;
        declare_size(logits, 1, 1);
        count_taken(rw, 1);
    }
    warn_if_fruitless(rw, "no graph output comes from a decoder's lm_head");
    return true;
}
