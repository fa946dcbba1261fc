/* The causal-conv pass: a depthwise Conv over Concat(state, x), cut down to the new tokens, becomes
 * CausalConvWithState.
 *
 * The operator's state is one shorter than its kernel, while exports keep as many positions as the
 * kernel has. Leading taps of zero make up for that, so the state keeps its shape. */
#include "passes/passes.h"

#include "attention/decoder.h"
#include "base/text.h"
#include "engine/build.h"
#include "shapes/infer.h"
#include "weights/rearrange.h"

enum { TIME_AXIS = 2, RANK = 3, LONGEST_STATE = 64 };

typedef struct Convolution {
    Value *state, *x, *joined;
    const Tensor *weight; /* [channels, 1, taps] */
    int64_t state_length;
    /* The positions of Concat(state, x) at which the outputs in `result` end. */
    Dim first, count;
    Value *result;
    bool has_silu;
} Convolution;

static bool has_only(const Node *node, const char *name, int64_t number)
{
    const Attr *list = find_attr(node, name, ATTR_INTS);
    return !list || (list->count == 1 && list->ints[0] == number);
}

static bool read_convolution(const Node *node, Convolution *conv)
{
    const Node *concat = made_by(input(node, 0), OP_Concat);
    const Tensor *weight = constant_of(input(node, 1));
    const Attr *pads = find_attr(node, "pads", ATTR_INTS);
    if (!concat || concat->input_count != 2 || !input(concat, 1) || !weight ||
        weight->rank != RANK || !weight->size || !is_convertible(weight->dtype) ||
        weight->dims[1] != 1 || weight->dims[2] < 2 ||
        attr_int(node, "group", 1) != weight->dims[0] || !has_only(node, "strides", 1) ||
        !has_only(node, "dilations", 1) || (pads && pads->count != 2) ||
        !equals(attr_string(node, "auto_pad", "NOTSET"), "NOTSET"))
        return false;
    Value *state = input(concat, 0), *x = input(concat, 1);
    if (state->type.rank != RANK || x->type.rank != RANK || !dim_is_number(last_dim(state)) ||
        axis_of((Call){.node = concat}, 0) != TIME_AXIS)
        return false;
    int64_t taps = weight->dims[2], length = last_dim(state).constant;
    int64_t before = pads ? pads->ints[0] : 0, after = pads ? pads->ints[1] : 0;
    *conv = (Convolution){.state = state,
                          .x = x,
                          .joined = output(concat, 0),
                          .weight = weight,
                          .state_length = length,
                          .first = dim_of(taps - 1 - before),
                          .count = dim_add(last_dim(x), dim_of(length + before + after - taps + 1)),
                          .result = output(node, 0)};
    return length >= taps - 1 && length <= LONGEST_STATE && MIN(before, after) >= 0 &&
           MAX(before, after) <= LONGEST_STATE;
}

static bool has_new_tokens(const Convolution *conv)
{
    return dim_is(conv->first, conv->state_length) && dim_equal(conv->count, last_dim(conv->x));
}

/* Takes in the node that reads the result, if it is a SiLU or keeps the head or the tail. */
static bool follow(Convolution *conv)
{
    const Node *node = sole_reader(conv->result);
    Dim kept;
    if (!node || !output(node, 0) || input(node, 0) != conv->result)
        return false;
    bool is_slice = node->op == OP_Slice;
    if (is_silu(node) && !conv->has_silu) {
        conv->has_silu = true;
    } else if (is_slice && slices_tail((Call){.node = node}, TIME_AXIS, &kept) &&
               dim_at_most(kept, conv->count)) {
        conv->first = dim_add(conv->first, dim_sub(conv->count, kept));
        conv->count = kept;
    } else if (is_slice && slices_head((Call){.node = node}, TIME_AXIS, &kept) &&
               dim_at_most(kept, conv->count)) {
        conv->count = kept;
    } else {
        return false;
    }
    conv->result = output(node, 0);
    return true;
}

static Value *emit_padded_weight(Rewriter *rw, const Convolution *conv)
{
    Arena *arena = &rw->model->arena;
    Value *old = input(rw->root, 1);
    const int64_t dims[] = {conv->weight->dims[0], 1,
                            conv->state_length + 1 - conv->weight->dims[2]};
    if (!dims[2])
        return old;
    const Tensor *zeros = tensor_in_memory(arena, conv->weight->dtype, RANK, dims,
                                           NEW(arena, float, (size_t)(dims[0] * dims[2])));
    Tensors parts = LIST_OF(Tensors, const Tensor *, zeros, conv->weight);
    return emit_weight_beside(old, arena_printf(rw->arena, "%s_padded", old->name),
                              tensor_concat(arena, parts, TIME_AXIS));
}

/* The Slice that gives the next call's state, or NULL. */
static Value *next_state(const Convolution *conv)
{
    Dim kept;
    EACH_USE (use, conv->joined)
        if (use->node && use->node->op == OP_Slice && use_index(use) == 0 &&
            slices_tail((Call){.node = use->node}, TIME_AXIS, &kept) &&
            dim_is(kept, conv->state_length))
            return output(use->node, 0);
    return NULL;
}

static bool fuse_convolution(Rewriter *rw)
{
    Convolution conv;
    if (rw->root->op == OP_CausalConvWithState)
        return already_done(rw);
    if (rw->root->op != OP_Conv || !read_convolution(rw->root, &conv) || !next_state(&conv))
        return false;
    for (Convolution longer = conv;
         follow(&longer) && (has_new_tokens(&longer) || !has_new_tokens(&conv));)
        conv = longer;
    if (!has_new_tokens(&conv))
        return decline(rw, "its result is not cut to one output for each new token");
    if (!supports(rw, CAN_CAUSAL_CONV, conv.weight->dtype))
        return false;
    Value *present = next_state(&conv);
    if (depends_on(input(rw->root, 2), present))
        return decline(rw, "its bias is computed from its next state");
    const char *activation = conv.has_silu ? "silu" : "none";
    const Node *fused =
        emit_node(rw, OP_CausalConvWithState,
                  IN(conv.x, emit_padded_weight(rw, &conv), input(rw->root, 2), conv.state),
                  ATTRS(TEXT(activation, activation)), FIRST_OUTPUTS(2));
    replace(present, output(fused, 1));
    return replace(conv.result, output(fused, 0));
}

static bool fuse_convolutions(const Decoder *decoder, void *rw)
{
    (void)decoder;
    apply_rule(rw, fuse_convolution);
    return true;
}

/* Where x was multiplied by the end of the mask, only a generation loop's shapes show that it has
 * one position for each new token. A model with such a state runs in no other way. */
bool fuse_causal_convolutions(Rewriter *rw)
{
    EACH (state, rw->model->interface.states)
        if ((*state)->kind == RECURRENT_STATE)
            return visit_decoder(rw->model, rw->arena, fuse_convolutions, rw);
    return fuse_convolutions(NULL, rw);
}
