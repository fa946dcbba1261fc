/* A row of the second call below has three real tokens in its KV cache, and gets two more:
 *
 *     mask          0 0 1 1 1 | 1 1      `new_mask` is the part after the bar
 *     position_ids            | 3 4      or 5 6, if the first call counted the padding too
 *
 * A call is told from the first by its mask and not by its KV cache, which onnxruntime-genai
 * allocates at its full length. */
#include "passes/guard/checks.h"

/* The values that several checks need. Sizes are vectors of one element. */
typedef struct CallFacts {
    Rewriter *rw;
    const Decoder *decoder;
    bool is_static, pads_right;
    Value *zero, *one, *token_axis;
    Value *mask;  /* [batch, width] */
    Value *width; /* of the mask */
    /* How many of the mask's columns come before those of the new tokens; 0 if the mask is only a
     * count, as for a static cache. */
    Value *first_new;
    Value *new_mask; /* [batch, new]; in such a count, its first columns stand for this */
} CallFacts;

static Value *emit_row_sums(Rewriter *rw, Value *x)
{
    return emit_on_axes(rw, OP_ReduceSum, x, INTS(1), NO_ATTRS);
}

/* For each token, how many real ones are before it. */
static Value *emit_real_before(const CallFacts *call, Value *mask)
{
    return emit(call->rw, OP_CumSum, IN(mask, call->one), ATTRS(INT(exclusive, 1)));
}

/* The KV cache and the new tokens together. */
static Value *emit_total_length(Rewriter *rw, const Decoder *decoder)
{
    Value *flag = decoder->interface->demands.has_past;
    if (!flag)
        return emit_sizes(rw, DIMS(total_length(decoder)));
    Value *past = emit_sizes(rw, DIMS(decoder->sizes[ROLE_PAST]));
    return APPLY(Add, APPLY(Mul, past, emit_flag_as_size(rw, flag)),
                 emit_sizes(rw, DIMS(decoder->sizes[ROLE_SEQUENCE])));
}

/* By how much the mask is wider than the KV cache and the new tokens together. */
static Value *emit_surplus(const CallFacts *call)
{
    Rewriter *rw = call->rw;
    return APPLY(Sub, call->width, emit_total_length(rw, call->decoder));
}

static void locate_new_tokens(CallFacts *call)
{
    Rewriter *rw = call->rw;
    Dim sequence = call->decoder->sizes[ROLE_SEQUENCE];
    Value *count = emit_sizes(rw, DIMS(sequence));
    if (call->is_static) {
        call->first_new = emit_ints(rw, INTS(0));
        call->new_mask = APPLY(Slice, call->mask, call->first_new, count, call->token_axis);
        return;
    }
    call->first_new = APPLY(Sub, call->width, count);
    if (!call->pads_right) {
        Value *start = emit_sizes(rw, DIMS(dim_sub(dim_of(0), sequence)));
        call->new_mask =
            APPLY(Slice, call->mask, start, emit_ints(rw, INTS(INT64_MAX)), call->token_axis);
        return;
    }
    /* The mask is known to end with the new tokens only if the KV cache has no spare room. */
    Value *is_full = APPLY(Add, emit_surplus(call), call->one);
    is_full = APPLY(Min, APPLY(Max, is_full, call->zero), call->one);
    call->first_new = APPLY(Mul, call->first_new, is_full);
    Value *end = APPLY(Add, call->first_new, count);
    call->new_mask = APPLY(Slice, call->mask, call->first_new, end, call->token_axis);
}

static CallFacts read_call(Rewriter *rw, const Decoder *decoder)
{
    const Interface *interface = decoder->interface;
    CallFacts call = {.rw = rw,
                      .decoder = decoder,
                      .is_static = has_static_cache(interface),
                      .pads_right = interface->padding == PADDING_ON_THE_RIGHT,
                      .zero = emit_scalar(rw, I64, 0),
                      .one = emit_scalar(rw, I64, 1),
                      .token_axis = emit_ints(rw, INTS(1))};
    if (interface->mask) {
        call.mask = emit_cast(rw, interface->mask, I64);
    } else {
        Value *batch = emit_sizes(rw, DIMS(decoder->sizes[ROLE_BATCH]));
        Value *shape =
            emit(rw, OP_Concat, IN(batch, emit_total_length(rw, decoder)), ATTRS(INT(axis, 0)));
        call.mask = APPLY(Expand, call.one, shape);
    }
    call.width = APPLY(Gather, APPLY(Shape, call.mask), call.token_axis);
    locate_new_tokens(&call);
    return call;
}

static void add_fault(const CallFacts *call, Check *check, Value *fault)
{
    PUSH(call->rw->arena, &check->faults, fault);
}

/* mask * (mask - 1) is zero for 0 and 1 alone. In a later call, mask - 1 is zero for new tokens. */
static Check check_mask_values(const CallFacts *call)
{
    Rewriter *rw = call->rw;
    Check check = {.id = "padding-first-call",
                   .message = "the attention mask must hold only 0 and 1, and only the first call "
                              "may contain padding"};
    Value *less_one = APPLY(Sub, call->mask, call->one);
    add_fault(call, &check, APPLY(Mul, call->mask, less_one));
    if (call->is_static)
        return check;
    if (call->pads_right) {
        /* A later run may make the cache static, so the size picks columns and is no factor. The
         * end is past every column in a later call, and 0 in the first. */
        Value *end = APPLY(Mul, call->first_new, emit_scalar(rw, I64, INT32_MAX));
        add_fault(call, &check, APPLY(Slice, less_one, call->first_new, end, call->token_axis));
    } else {
        add_fault(call, &check, APPLY(Mul, APPLY(Sub, call->new_mask, call->one), call->first_new));
    }
    report_guarded(rw, check.id, NULL);
    return check;
}

static Check check_no_padding(const CallFacts *call)
{
    Rewriter *rw = call->rw;
    Check check = {.id = "no-padding", .message = "this model takes no padding"};
    add_fault(call, &check, APPLY(Sub, call->new_mask, call->one));
    report_guarded(rw, check.id, NULL);
    return check;
}

/* No real token follows padding among the new tokens. If they come one by one, the first is real.
 */
static Check check_right_padding(const CallFacts *call)
{
    Rewriter *rw = call->rw;
    Check check = {.id = "right-padding", .message = "batches must be padded on the right"};
    Value *real = emit_row_sums(rw, call->mask);
    if (dim_is(call->decoder->sizes[ROLE_SEQUENCE], 1)) {
        add_fault(call, &check, APPLY(Sub, APPLY(Min, real, call->one), call->one));
    } else {
        Value *real_after = APPLY(Sub, real, emit_real_before(call, call->new_mask));
        add_fault(call, &check, APPLY(Mul, APPLY(Sub, call->new_mask, call->one), real_after));
    }
    report_guarded(rw, check.id, NULL);
    return check;
}

/* No padding has real tokens on both sides, once the mask is wider than `gapless_beyond`. */
static Check check_no_gaps(const CallFacts *call, int64_t gapless_beyond)
{
    Rewriter *rw = call->rw;
    Check check = {.id = "mid-row-padding",
                   .message =
                       "this model cannot have padding between real tokens; pad on the left"};
    Value *before = APPLY(CumSum, call->mask, call->one);
    Value *after = APPLY(Sub, emit_row_sums(rw, call->mask), before);
    Value *gaps = APPLY(Mul, APPLY(Sub, call->mask, call->one), APPLY(Min, before, after));
    if (gapless_beyond > 0) {
        Value *excess = APPLY(Sub, call->width, emit_scalar(rw, I64, (double)gapless_beyond));
        gaps = APPLY(Mul, gaps, APPLY(Max, excess, call->zero));
    }
    add_fault(call, &check, gaps);
    report_guarded(rw, check.id,
                   "Do not decode after a right-padded prompt, or put other padding between real "
                   "tokens, where it would count towards a sliding window or towards positions "
                   "that the graph computes. Pad on the left instead.");
    return check;
}

/* Each row's number of zeros before its first real token, as [batch, 1]. */
static Value *emit_left_padding(const CallFacts *call)
{
    Rewriter *rw = call->rw;
    Value *has_begun = APPLY(Min, APPLY(CumSum, call->mask, call->one), call->one);
    return APPLY(Sub, call->width, emit_row_sums(rw, has_begun));
}

/* A real token's position, less the real new tokens before it, is the same `start` all along a row.
 * The first call may start anywhere. The guard does not know where it did, so a later call must
 * start where the two usual ways of counting would have it. */
static Check check_positions(const CallFacts *call)
{
    Rewriter *rw = call->rw;
    Check check = {.id = "consecutive-positions",
                   .message = "position ids must count up by one from 0, with no gaps; a KV cache "
                              "cannot be trimmed at its head"};
    Value *positions = emit_cast(rw, call->decoder->interface->positions, I64);
    Value *starts = APPLY(Sub, positions, emit_real_before(call, call->new_mask));
    Value *start =
        call->pads_right
            ? emit_slice(rw, starts, 1, 0, 1)
            : emit_on_axes(rw, OP_ReduceMax, APPLY(Mul, starts, call->new_mask), INTS(1), NO_ATTRS);
    add_fault(call, &check, APPLY(Mul, APPLY(Sub, starts, start), call->new_mask));

    Value *cached = APPLY(Sub, emit_row_sums(rw, call->mask), emit_row_sums(rw, call->new_mask));
    Value *skipped = APPLY(Sub, start, cached);
    Value *fault = APPLY(Mul, cached, skipped);
    bool may_count_padding = !call->pads_right && call->decoder->interface->mask;
    if (may_count_padding)
        fault = APPLY(Mul, fault, APPLY(Sub, skipped, emit_left_padding(call)));
    add_fault(call, &check, fault);
    report_guarded(rw, check.id,
                   "Position ids must go up by one, and go on from the tokens in the KV cache.");
    assume(rw, "positions-from-0", "Count a row's position ids from 0%s.",
           may_count_padding ? ", and count its left padding either in every call or in none" : "");
    return check;
}

/* GroupQueryAttention would read past the end of the KV cache. */
static Check check_cache_length(const CallFacts *call)
{
    Rewriter *rw = call->rw;
    Check check = {.id = "cache-fed-back",
                   .message = "the KV cache is shorter than the attention mask says"};
    add_fault(call, &check, APPLY(Max, emit_surplus(call), call->zero));
    return check;
}

Checks emit_checks(Rewriter *rw, const Decoder *decoder)
{
    const Interface *interface = decoder->interface;
    const Demands *demands = &interface->demands;
    Checks checks = {0};
    if (!interface->mask && !demands->consecutive_positions)
        return checks;
    CallFacts call = read_call(rw, decoder);
    if (demands->consecutive_positions)
        PUSH(rw->arena, &checks, check_positions(&call));
    if (!interface->mask)
        return checks;
    if (!call.pads_right && demands->has_gap_limit)
        PUSH(rw->arena, &checks, check_no_gaps(&call, demands->gapless_beyond));
    if (demands->refuses_padding)
        PUSH(rw->arena, &checks, check_no_padding(&call));
    else if (call.pads_right && (call.is_static || !dim_is(decoder->sizes[ROLE_SEQUENCE], 1)))
        PUSH(rw->arena, &checks, check_right_padding(&call));
    if (!call.is_static)
        PUSH(rw->arena, &checks, check_cache_length(&call));
    /* One fault often causes others, and ONNX Runtime runs the last check first. */
    PUSH(rw->arena, &checks, check_mask_values(&call));
    return checks;
}
