/* GroupQueryAttention updates a cache in place if past and present are the same memory. So the
 * cache only needs its length fixed, provided that nothing else takes it, or the mask, for the
 * context. */
#include "passes/passes.h"

#include "attention/padding.h"
#include "engine/build.h"
#include "model/guard.h"
#include "shapes/infer.h"

#include <inttypes.h>

enum { LONGEST_CHAIN = 16 };

/* That is the same in a mask or a cache of any length. */
static bool reads_batch_size(const Node *node)
{
    return node->op == OP_Shape && attr_int(node, "end", 2) == 1;
}

/* Whether a node takes the new tokens' columns from the end of the mask. */
static bool slices_new_columns(const Decoder *decoder, const Node *node)
{
    const Value *source = node->op == OP_Slice ? input(node, 0) : NULL;
    Dim count;
    while (source && made_by(source, OP_Cast))
        source = input(source->producer, 0);
    return source && decoder->interface->padding != PADDING_ANYWHERE &&
           source == decoder->interface->mask && slices_tail((Call){.node = node}, 1, &count) &&
           dim_equal(count, decoder->sizes[ROLE_SEQUENCE]);
}

/* A node that reads the value, other than for GroupQueryAttention's lengths or the new columns.
 * `is_guard`, here and below, marks the nodes of a guard in the input, which suit a cache of any
 * length. */
static const Node *other_reader(const Decoder *decoder, const Value *value, const bool *is_guard,
                                int steps)
{
    EACH_USE (use, value) {
        const Node *node = use->node;
        if (!node || is_guard[node->id] || slices_new_columns(decoder, node) ||
            (node->op == OP_GroupQueryAttention &&
             (use_index(use) == GQA_SEQLENS_K || use_index(use) == GQA_TOTAL_SEQUENCE_LENGTH)))
            continue;
        if (!steps || node->output_count != 1 || !output(node, 0) ||
            is_graph_output(output(node, 0)) || node->op == OP_CumSum ||
            dtype_is_float(output(node, 0)->type.dtype))
            return node;
        const Node *reader = reads_batch_size(node)
                                 ? NULL
                                 : other_reader(decoder, output(node, 0), is_guard, steps - 1);
        if (reader)
            return reader;
    }
    return NULL;
}

static bool shares_cache(const Node *node)
{
    return node->op == OP_GroupQueryAttention && gqa_form(node).shares_cache;
}

/* `reader` is NULL for a graph output. */
static bool is_read_only_by(const Value *value, const Node *reader, const bool *is_guard)
{
    EACH_USE (use, value)
        if (use->node != reader &&
            !(use->node &&
              (is_guard[use->node->id] || reads_batch_size(use->node) || shares_cache(use->node))))
            return false;
    return true;
}

static bool check_layer(Rewriter *rw, const Attention *attention, const bool *is_guard,
                        int64_t *length)
{
    const Node *gqa = attention->node;
    if (gqa->op != OP_GroupQueryAttention)
        return fail_as_consequence(rw, "attention must be fused in every layer");
    if (!input(gqa, GQA_SEQLENS_K) || !input(gqa, GQA_TOTAL_SEQUENCE_LENGTH))
        return fail(rw->err, "'%s' lacks seqlens_k or total_sequence_length", node_label(gqa));
    for (int i = GQA_PAST_KEY; i <= GQA_PAST_VALUE; i++) {
        if (shares_cache(gqa) && made_by(input(gqa, i), OP_GroupQueryAttention))
            continue;
        const State *cache = cache_updated_by(gqa, i);
        if (!cache)
            return fail(rw->err, "the KV cache of '%s' is not a graph input and output",
                        node_label(gqa));
        const Value *past = cache->input, *present = present_of(cache);
        if (!is_read_only_by(past, gqa, is_guard) || !is_read_only_by(present, NULL, is_guard))
            return fail(rw->err, "the length of '%s' is used for something else, such as positions",
                        past->name);
    }
    const Tensor *table = input(gqa, GQA_COS_CACHE) ? input(gqa, GQA_COS_CACHE)->tensor : NULL;
    if (table && table->rank)
        *length = MIN(*length, table->dims[0]);
    return true;
}

static bool check_model_fits(Rewriter *rw, const Decoder *decoder, int64_t *length)
{
    if (rw->settings->max_seq_len_trouble)
        return fail(rw->err, "%s", rw->settings->max_seq_len_trouble->message);
    if (!decoder->attentions.count)
        return fail(rw->err, "the model has no attention");
    const bool *is_guard = find_guard_nodes(rw->model, rw->arena);
    EACH (attention, decoder->attentions)
        if (!check_layer(rw, attention, is_guard, length))
            return false;
    if (!decoder->interface->mask)
        return fail(rw->err, "the model has no attention mask to tell how full the KV cache is");
    const Node *reader = other_reader(decoder, decoder->interface->mask, is_guard, LONGEST_CHAIN);
    return !reader || fail(rw->err,
                           "%s '%s' needs an attention mask that ends with the new tokens; if "
                           "rewrite added it for left padding, start from the original export",
                           reader->type, node_label(reader));
}

/* Whether the size of some tensor goes into a value. */
static bool reads_a_size(const Value *value, int steps)
{
    const Node *node = value ? value->producer : NULL;
    for (int i = 0; node && steps && i < node->input_count; i++)
        if (op_is(node->op, READS_SHAPE_ONLY) || reads_a_size(input(node, i), steps - 1))
            return true;
    return false;
}

/* Sizes are on the host, and copying one to the device ends CUDA graph capture. So a seqlens_k that
 * counts the mask is computed from the mask alone. */
static void count_on_device(Rewriter *rw, const Decoder *decoder, Node *gqa)
{
    enum { STEPS_TO_A_SIZE = 6 };
    if (!decoder->interface->tokens || !reads_a_size(input(gqa, GQA_SEQLENS_K), STEPS_TO_A_SIZE) ||
        !counts_mask(decoder, gqa))
        return;
    rw->root = gqa;
    rw->scope = "lengths/";
    Value *mask = emit_cast(rw, decoder->interface->mask, I64);
    Value *count = emit_on_axes(rw, OP_ReduceSum, mask, INTS(1), ATTRS(INT(keepdims, 0)));
    Value *last_slot = APPLY(Sub, count, emit_scalar(rw, I64, 1));
    set_input(gqa, GQA_SEQLENS_K, emit_cast(rw, last_slot, I32));
}

/* Where tokens come one by one, a left-padded row starts with an empty mask. The guard's NaN says
 * so, but a slot of -1 must not be written first. */
static void keep_slot_in_cache(Rewriter *rw, const Decoder *decoder, Node *gqa)
{
    if (!decoder->interface->tokens || !dim_is(decoder->sizes[ROLE_SEQUENCE], 1))
        return;
    rw->root = gqa;
    rw->scope = "lengths/";
    set_input(gqa, GQA_SEQLENS_K, APPLY(Max, input(gqa, GQA_SEQLENS_K), emit_scalar(rw, I32, 0)));
}

/* A batched prompt is taken only if the total length is that of the prompt. Where that length is
 * read on the host, computing it would end graph capture, so there it stays the mask's width. */
static void compute_total(Rewriter *rw, Node *gqa)
{
    if (!target_can(&rw->settings->target, CAN_GQA_COMPUTED_TOTAL, input(gqa, 0)->type.dtype)) {
        if (target_can(&rw->settings->target, CAN_GQA, input(gqa, 0)->type.dtype))
            assume(rw, "batch-prompt-mask",
                   "For prefill at a batch size above 1, pass an attention mask exactly as wide as "
                   "the prompt.");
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

/* Recurrent layers zero their padding by those columns. Only a prompt has padding, and it is on the
 * right. So new token j is real if the mask has more than j ones. */
static void count_new_columns(Rewriter *rw, const Decoder *decoder)
{
    const Interface *interface = decoder->interface;
    rw->scope = "lengths/";
    EACH_NODE (node, rw->model->graph) {
        if (!slices_new_columns(decoder, node))
            continue;
        rw->root = node;
        Value *mask = emit_cast(rw, interface->mask, I64), *one = emit_scalar(rw, I64, 1);
        Value *count = emit_on_axes(rw, OP_ReduceSum, mask, INTS(1), NO_ATTRS);
        Value *places = APPLY(Range, emit_scalar(rw, I64, 0),
                              emit_size(rw, decoder->sizes[ROLE_SEQUENCE]), one);
        replace(output(node, 0),
                emit_cast(rw, APPLY(Less, places, count), output(node, 0)->type.dtype));
    }
}

/* Some exporters leave the head count and head size open too, which a scatter would not tell. */
static void declare_sizes(const State *cache)
{
    for (int axis = KV_HEADS_AXIS; axis < KV_RANK; axis++) {
        Dim size = cache->input->type.dims[axis];
        if (!dim_is_number(size))
            continue;
        declare_size(cache->input, axis, size.constant);
        declare_size(present_of(cache), axis, size.constant);
    }
}

static bool is_static_already(const Interface *interface, int64_t longest)
{
    EACH (cache, interface->kv_caches)
        if ((*cache)->input->as_input->dims[KV_LENGTH_AXIS].size > longest)
            return false;
    return has_static_cache(interface);
}

static bool fix_cache_length(const Decoder *decoder, void *context)
{
    Rewriter *rw = context;
    int64_t length = rw->settings->max_seq_len;
    if (is_static_already(decoder->interface, length)) {
        for (size_t i = 0; i < decoder->attentions.count; i++)
            already_done(rw);
        return true;
    }
    if (!check_model_fits(rw, decoder, &length))
        return fail_in(rw->err, "%s: static-cache", rw->model->path);
    count_new_columns(rw, decoder);
    EACH (attention, decoder->attentions) {
        Node *gqa = attention->node;
        for (int i = GQA_PAST_KEY; i <= GQA_PAST_VALUE && cache_updated_by(gqa, i); i++) {
            const State *cache = cache_updated_by(gqa, i);
            set_input_dim(cache->input, KV_LENGTH_AXIS, dim_of(length));
            declare_sizes(cache);
        }
        count_on_device(rw, decoder, gqa);
        keep_slot_in_cache(rw, decoder, gqa);
        compute_total(rw, gqa);
    }
    count_taken(rw, decoder->attentions.count);
    bool is_shortened = length < rw->settings->max_seq_len;
    assume(
        rw, "static-cache",
        "Allocate the KV cache for %" PRId64
        " tokens%s and zero it first. The attention mask must have a 1 for each real token in it.",
        length, is_shortened ? ", the length of the model's RoPE tables," : "");
    return true;
}

static bool fit_new_lengths(const Decoder *decoder, void *context)
{
    EACH (attention, decoder->attentions) {
        if (attention->node->op != OP_GroupQueryAttention || attention->node->origin)
            continue;
        keep_slot_in_cache(context, decoder, attention->node);
        compute_total(context, attention->node);
    }
    return true;
}

bool fit_gqa_to_static_cache(Rewriter *rw)
{
    return !has_static_cache(&rw->model->interface) ||
           visit_decoder(rw->model, rw->arena, fit_new_lengths, rw);
}

bool make_cache_static(Rewriter *rw)
{
    return visit_decoder(rw->model, rw->arena, fix_cache_length, rw);
}
