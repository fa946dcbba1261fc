/* GroupQueryAttention updates a cache in place if past and present are the same memory. So the
 * cache only needs its length fixed, provided that nothing else takes it, or the mask, for the
 * context. */
#include "passes/passes.h"

#include "attention/decoder.h"
#include "engine/build.h"

#include <inttypes.h>

enum { LONGEST_CHAIN = 16 };

/* A node that reads the value, other than on the way to GroupQueryAttention's lengths. */
static const Node *other_reader(const Value *value, int steps)
{
    EACH_USE (use, value) {
        const Node *node = use->node;
        if (!node ||
            (node->op == OP_GroupQueryAttention &&
             (use_index(use) == GQA_SEQLENS_K || use_index(use) == GQA_TOTAL_SEQUENCE_LENGTH)))
            continue;
        if (!steps || node->output_count != 1 || !output(node, 0) ||
            is_graph_output(output(node, 0)) || node->op == OP_CumSum ||
            dtype_is_float(output(node, 0)->type.dtype))
            return node;
        /* The batch size is the same in any mask. */
        bool reads_batch = node->op == OP_Shape && attr_int(node, "end", 2) == 1;
        const Node *reader = reads_batch ? NULL : other_reader(output(node, 0), steps - 1);
        if (reader)
            return reader;
    }
    return NULL;
}

static bool check_layer(Rewriter *rw, const Attention *attention, int64_t *length)
{
    const Node *gqa = attention->node;
    const Tally *fusion = find_tally(rw->ledger, "gqa");
    if (gqa->op != OP_GroupQueryAttention)
        return fail(rw->err, "attention '%s' did not fuse%s%s", node_label(gqa),
                    fusion->left.count ? ": " : "",
                    fusion->left.count ? fusion->left.at[0].reason : "");
    if (!input(gqa, GQA_SEQLENS_K) || !input(gqa, GQA_TOTAL_SEQUENCE_LENGTH))
        return fail(rw->err, "'%s' lacks the inputs that give its lengths", node_label(gqa));
    for (int i = 0; i < 2; i++) {
        const Value *past = input(gqa, GQA_PAST_KEY + i), *present = output(gqa, 1 + i);
        if (!past || !past->as_input || past->type.rank != 4 || !present ||
            !is_graph_output(present))
            return fail(rw->err, "the cache of '%s' is not an input and an output",
                        node_label(gqa));
        if (past->uses->next || present->uses->next)
            return fail(rw->err, "the length of '%s' is used for something else, such as positions",
                        past->name);
    }
    const Tensor *table = input(gqa, GQA_COS_CACHE) ? input(gqa, GQA_COS_CACHE)->tensor : NULL;
    *length = table && table->rank ? MIN(*length, table->dims[0]) : *length;
    return true;
}

static bool check_model_fits(Rewriter *rw, const Decoder *decoder, int64_t *length)
{
    if (rw->settings->max_seq_len_trouble)
        return fail(rw->err, "%s", rw->settings->max_seq_len_trouble->message);
    if (!decoder->attentions.count)
        return fail(rw->err, "the model has no attention");
    EACH (attention, decoder->attentions)
        if (!check_layer(rw, attention, length))
            return false;
    if (!decoder->mask)
        return fail(rw->err, "the model has no attention mask to tell how full the cache is");
    const Node *reader = other_reader(decoder->mask, LONGEST_CHAIN);
    return !reader || fail(rw->err,
                           "%s '%s' needs a mask that ends with the new tokens; if it moves "
                           "padding, start from the export",
                           reader->type, node_label(reader));
}

/* The gqa pass takes max(real tokens, new tokens) for a row's length, which keeps NaN away from
 * unfused layers. There are none here, and copying a size to the device would end graph capture. */
static void count_real_tokens_only(const Node *gqa)
{
    const Node *cast = made_by(input(gqa, GQA_SEQLENS_K), OP_Cast);
    Node *less_one = cast ? made_by(input(cast, 0), OP_Sub) : NULL;
    const Node *larger = less_one ? made_by(input(less_one, 0), OP_Max) : NULL;
    if (larger && made_by(input(larger, 0), OP_ReduceSum) && larger->input_count == 2 &&
        input(larger, 1)->type.elements)
        set_input(less_one, 0, input(larger, 0));
}

/* A batched prompt is taken only if the total length is that of the prompt. Where that length is
 * read on the host, computing it would end graph capture, so there it stays the mask's width. */
static void compute_total(Rewriter *rw, Node *gqa)
{
    if (!target_can(&rw->settings->target, CAN_GQA_COMPUTED_TOTAL, input(gqa, 0)->type.dtype)) {
        if (target_can(&rw->settings->target, CAN_GQA, input(gqa, 0)->type.dtype))
            add_assumption(rw->ledger, "batch-prompt-mask",
                           "A prompt with more than one row needs a mask as wide as the prompt.");
        return;
    }
    rw->root = gqa;
    rw->scope = "lengths/";
    Value *last = emit(rw, OP_ReduceMax, IN(input(gqa, GQA_SEQLENS_K)), ATTRS(INT(keepdims, 0)));
    Value *sequence = emit_size_of(rw, input(gqa, 0), 1);
    Value *total = emit(rw, OP_Add, IN(last, emit_scalar(rw, I32, 1)), NO_ATTRS);
    set_input(gqa, GQA_TOTAL_SEQUENCE_LENGTH,
              emit(rw, OP_Max, IN(total, emit_cast(rw, sequence, I32)), NO_ATTRS));
}

bool make_cache_static(Rewriter *rw)
{
    Decoder decoder = find_decoder(rw->model, rw->arena);
    size_t fixed = 0;
    EACH (cache, decoder.caches)
        fixed += (*cache)->as_input->dims[2].size > 0 &&
                 (*cache)->as_input->dims[2].size <= rw->settings->max_seq_len;
    if (fixed && fixed == decoder.caches.count) {
        rw->tally->already += decoder.attentions.count;
        return true;
    }
    int64_t length = rw->settings->max_seq_len;
    if (!check_model_fits(rw, &decoder, &length))
        return fail_in(rw->err, "%s: static-cache", rw->model->path);
    EACH (attention, decoder.attentions) {
        for (int i = 0; i < 2; i++) {
            declare_size(input(attention->node, GQA_PAST_KEY + i), 2, length);
            declare_size(output(attention->node, 1 + i), 2, length);
        }
        count_real_tokens_only(attention->node);
        compute_total(rw, attention->node);
        rw->tally->taken++;
    }
    add_assumption(
        rw->ledger, "static-cache",
        "The cache has %" PRId64
        " slots%s and starts zeroed; the mask counts the real tokens in it.",
        length, length < rw->settings->max_seq_len ? ", as many as the model's rotary table," : "");
    return true;
}
