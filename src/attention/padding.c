#include "attention/padding.h"

#include "attention/mask.h"
#include "attention/program.h"
#include "shapes/infer.h"

/* The sizes differ, so that a result's axes can be told apart. */
enum { PROBE_BATCH = 3, PROBE_SEQUENCE = 7, PROBE_PAST = 4 };

/* Row 0 is padded on both sides and in between, row 1 on the left, row 2 on the right. */
static bool pads_each_way(const Probe *probe, int64_t row, int64_t slot)
{
    static const char masks[PROBE_BATCH][PROBE_SEQUENCE + 1] = {"0010110", "0001111", "1111000"};
    (void)probe;
    return slot < PROBE_SEQUENCE && masks[row % PROBE_BATCH][slot] == '0';
}

static Probe padded_probe(const Decoder *decoder, int64_t past)
{
    Probe probe = make_probe(
        decoder, (ProbeSizes){.batch = PROBE_BATCH, .new_tokens = PROBE_SEQUENCE, .past = past});
    probe.is_padding = pads_each_way;
    probe.position = tokens_before;
    return probe;
}

/* False unless the value depends on the mask, and can be computed. Else the caller frees it. */
static bool run_on(const Decoder *decoder, Value *value, const Probe *probe, Array *result)
{
    if (!value || is_activation(decoder, value) ||
        !(sources_of(&decoder->flow, value) & sources_of(&decoder->flow, decoder->interface->mask)))
        return false;
    Arena scratch = {0};
    const Program *program = compile_program(decoder, value, &scratch, &(Error){.message = ""});
    bool ran = program && run_program(program, probe, result) == EVALUATED;
    arena_free(&scratch);
    if (ran && (!result->count || !result->rank || result->dims[0] % probe->sizes[ROLE_BATCH])) {
        array_free(result);
        return false;
    }
    return ran;
}

static int64_t row_of(const Array *array, const Probe *probe, int64_t index)
{
    return index / (array->count / probe->sizes[ROLE_BATCH]);
}

static bool term_hides_padding(const Decoder *decoder, const MaskTerm *term, int64_t past)
{
    Probe probe = padded_probe(decoder, past);
    Array mask;
    if (!run_on(decoder, term->mask, &probe, &mask))
        return false;
    int64_t total = probe_total(&probe);
    bool holds = mask.rank >= 2 && mask.dims[mask.rank - 1] == total;
    bool is_per_token = mask.rank > 2 && mask.dims[mask.rank - 2] == probe.sizes[ROLE_SEQUENCE];
    for (int64_t i = 0; holds && i < mask.count; i++) {
        int64_t row = row_of(&mask, &probe, i), slot = i % total;
        int64_t own = probe.sizes[ROLE_PAST] + i / total % probe.sizes[ROLE_SEQUENCE];
        if (is_per_token && probe_pads(&probe, row, own))
            continue;
        bool is_hidden = term_hides(term, array_real(&mask, i));
        /* A token may be kept from other real tokens, by causality or a window. */
        bool may_be_hidden = is_per_token && slot != own;
        holds = probe_pads(&probe, row, slot) ? is_hidden : !is_hidden || may_be_hidden;
    }
    array_free(&mask);
    return holds;
}

bool hides_padding(const Decoder *decoder, const Attention *attention)
{
    EACH (term, attention->masks)
        if (term_hides_padding(decoder, term, 0) && term_hides_padding(decoder, term, PROBE_PAST))
            return true;
    return false;
}

bool marks_padding(const Decoder *decoder, Value *value, bool truth)
{
    Probe probe = padded_probe(decoder, 0);
    Array marks;
    if (!run_on(decoder, value, &probe, &marks))
        return false;
    int64_t strides[MAX_RANK], sequence = probe.sizes[ROLE_SEQUENCE];
    dense_strides(&marks, strides);
    int axis = marks.rank - 1; /* the first axis may hold rows and tokens together */
    while (axis > 0 && marks.dims[axis] != sequence)
        axis--;
    bool holds = axis > 0 || marks.dims[0] == probe.sizes[ROLE_BATCH] * sequence;
    for (int64_t i = 0; holds && i < marks.count; i++) {
        int64_t slot = probe.sizes[ROLE_PAST] + i / strides[axis] % sequence;
        holds = !probe_pads(&probe, row_of(&marks, &probe, i), slot) ||
                (array_real(&marks, i) != 0) == truth;
    }
    array_free(&marks);
    return holds;
}

/* The operand that says where in the KV cache the new tokens go, or NULL. */
static Value *write_slots_of(const Node *update)
{
    enum { SCATTER_INDICES = 1, TENSOR_SCATTER_WRITE_INDICES = 2 };
    switch (update->op) {
    case OP_GroupQueryAttention: return input(update, GQA_SEQLENS_K);
    case OP_TensorScatter: return input(update, TENSOR_SCATTER_WRITE_INDICES);
    case OP_ScatterElements: return input(update, SCATTER_INDICES);
    default: return NULL;
    }
}

bool counts_mask(const Decoder *decoder, const Node *update)
{
    bool is_gqa = update->op == OP_GroupQueryAttention;
    Value *given = write_slots_of(update);
    const Node *repeat = made_by(given, OP_Expand);
    Probe probe = padded_probe(decoder, PROBE_SEQUENCE);
    Array slots;
    if (!run_on(decoder, repeat ? input(repeat, 0) : given, &probe, &slots))
        return false;
    int64_t batch = probe.sizes[ROLE_BATCH];
    bool holds = true;
    for (int64_t row = 0; holds && row < batch; row++) {
        int64_t count = tokens_before(&probe, row, probe_total(&probe));
        /* seqlens_k is the slot of the last new token, and a scatter starts at that of the first.
         */
        int64_t expected = is_gqa ? count - 1 : count - probe.sizes[ROLE_SEQUENCE];
        holds = array_real(&slots, row * (slots.count / batch)) == (double)expected;
    }
    array_free(&slots);
    return holds;
}

static bool has_counted_slots(const Program *program, Probe probe, const Type *written)
{
    Array slots, shape;
    int64_t strides[MAX_RANK];
    bool holds = run_program(program, &probe, &slots) == EVALUATED &&
                 array_of_shape(&shape, written, probe.sizes) && shape.rank == KV_RANK &&
                 broadcast_strides(&slots, &shape, strides) && !strides[KV_HEADS_AXIS] &&
                 !strides[KV_SIZE_AXIS];
    for (int64_t row = 0; holds && row < probe.sizes[ROLE_BATCH]; row++)
        for (int64_t token = 0; holds && token < probe.sizes[ROLE_SEQUENCE]; token++)
            holds = array_real(&slots,
                               row * strides[KV_BATCH_AXIS] + token * strides[KV_LENGTH_AXIS]) ==
                    (double)(counted_start(&probe, row) + token);
    array_free(&slots);
    return holds;
}

static bool has_counted_starts(const Program *program, Probe probe)
{
    Array starts;
    bool holds = run_program(program, &probe, &starts) == EVALUATED &&
                 starts.count == probe.sizes[ROLE_BATCH];
    for (int64_t row = 0; holds && row < starts.count; row++)
        holds = array_real(&starts, row) == (double)counted_start(&probe, row);
    array_free(&starts);
    return holds;
}

bool writes_after_real_tokens(const Decoder *decoder, const Node *scatter)
{
    static const ProbeSizes sizes[] = {
        {.batch = PROBE_BATCH, .new_tokens = PROBE_SEQUENCE},
        {.batch = PROBE_BATCH, .new_tokens = 1, .past = PROBE_SEQUENCE},
        {.batch = 1, .new_tokens = PROBE_PAST, .past = 1 << 12},
    };
    bool by_element = scatter->op == OP_ScatterElements;
    Value *where = write_slots_of(scatter);
    const Value *written = input(scatter, 2);
    if (by_element)
        where = made_by(where, OP_Expand) && same_shape(where, written) ? input(where->producer, 0)
                                                                        : NULL;
    Arena scratch = {0};
    const Program *program =
        where ? compile_program(decoder, where, &scratch, &(Error){.message = ""}) : NULL;
    bool holds = program;
    /* Counting needs no larger constant, and the probes would miss what one does. */
    for (size_t i = 0; holds && i < program->thresholds.count; i++)
        holds = program->thresholds.at[i] < PROBE_SEQUENCE;
    for (size_t i = 0; holds && i < COUNT(sizes); i++) {
        Probe probe = make_probe(decoder, sizes[i]);
        probe.is_padding = decoder->interface->mask ? pads_each_way : NULL;
        holds = by_element ? has_counted_slots(program, probe, &written->type)
                           : has_counted_starts(program, probe);
    }
    arena_free(&scratch);
    return holds;
}

bool cache_counts_mask(const Decoder *decoder, const State *cache)
{
    const Value *present = present_of(cache);
    return present && present->producer && counts_mask(decoder, present->producer);
}

/* Whether a value is, for each slot of [batch, new], the flat slot that its token has once every
 * row's real tokens are moved to the front. */
static bool indexes_moved_tokens(const Decoder *decoder, Value *indices)
{
    Probe probe = padded_probe(decoder, 0);
    Array moved;
    if (!run_on(decoder, indices, &probe, &moved))
        return false;
    int64_t sequence = probe.sizes[ROLE_SEQUENCE];
    bool holds = moved.count == probe.sizes[ROLE_BATCH] * sequence;
    for (int64_t i = 0; holds && i < moved.count; i++) {
        int64_t row = i / sequence, slot = i % sequence;
        int64_t real_before = tokens_before(&probe, row, slot);
        int64_t expected = probe_pads(&probe, row, slot)
                               ? tokens_before(&probe, row, sequence) + slot - real_before
                               : real_before;
        holds = array_real(&moved, i) == (double)(row * sequence + expected);
    }
    array_free(&moved);
    return holds;
}

/* Whether the graph computes on rows that it has padded on the right itself: then it gathers the
 * results back into the caller's order. */
static bool moves_padding_right(const Decoder *decoder)
{
    EACH_NODE (node, decoder->interface->tokens->graph)
        if (node->op == OP_Gather && is_activation(decoder, input(node, 0)) &&
            indexes_moved_tokens(decoder, input(node, 1)))
            return true;
    return false;
}

/* Whether nothing that the caller passes, positions apart, decides which keys a token sees. */
static bool is_unmasked(const Decoder *decoder, const Attention *attention)
{
    const Flow *flow = &decoder->flow;
    Sources harmless = sources_of(flow, decoder->interface->positions) | FROM_MATMUL;
    EACH (term, attention->masks)
        if (sources_of(flow, term->mask) & ~harmless)
            return false;
    if (attention->qk_matmul)
        return !attention->obstacle;
    for (int i = ATTENTION_MASK; i < attention->node->input_count; i++) {
        const Value *operand = input(attention->node, i);
        Sources sources = sources_of(flow, operand);
        if (!(sources & FROM_CACHE) && sources & ~harmless)
            return false;
    }
    return true;
}

Padding probe_padding(const Decoder *decoder)
{
    EACH (cache, decoder->interface->kv_caches)
        if (cache_counts_mask(decoder, *cache))
            return moves_padding_right(decoder) ? PADDING_ANYWHERE : PADDING_ON_THE_RIGHT;

    Padding padding = PADDING_NONE;
    EACH (attention, decoder->attentions) {
        /* Its mask is about other tokens. */
        if (is_cross_attention(decoder, attention))
            continue;
        if (hides_padding(decoder, attention))
            return PADDING_ANYWHERE;
        if (!is_unmasked(decoder, attention))
            padding = PADDING_UNKNOWN;
    }
    return padding;
}
