#include "attention/padding.h"

#include "attention/mask.h"
#include "attention/program.h"

/* The sizes differ, so that a result's axes can be told apart. */
enum { PROBE_BATCH = 3, PROBE_SEQUENCE = 7, PROBE_PAST = 4 };

/* Row 0 is padded on both sides and in between, row 1 on the left, row 2 on the right. */
static bool pads_each_way(const Probe *probe, int64_t row, int64_t slot)
{
    static const unsigned patterns[] = {0x4b, 0x07, 0x70};
    (void)probe;
    return slot < PROBE_SEQUENCE && patterns[row % 3] >> slot & 1;
}

static Probe padded_probe(const Decoder *decoder, int64_t past)
{
    Probe probe = {.is_padding = pads_each_way, .position = tokens_before};
    choose_sizes(decoder, PROBE_BATCH, PROBE_SEQUENCE, past, probe.sizes);
    return probe;
}

/* False unless the value depends on the mask, and can be computed. Else the caller frees it. */
static bool run_on(const Decoder *decoder, Value *value, const Probe *probe, Array *result)
{
    if (!value || is_activation(decoder, value) ||
        !(sources_of(&decoder->flow, value) & sources_of(&decoder->flow, decoder->mask)))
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
        holds =
            probe_pads(&probe, row, slot) ? is_hidden : !is_hidden || (is_per_token && slot != own);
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

bool counts_mask(const Decoder *decoder, const Node *update)
{
    bool is_gqa = update->op == OP_GroupQueryAttention;
    if (!is_gqa && update->op != OP_TensorScatter && update->op != OP_ScatterElements)
        return false;
    Value *given = input(update, is_gqa ? GQA_SEQLENS_K : update->op == OP_TensorScatter ? 2 : 1);
    const Node *repeat = made_by(given, OP_Expand);
    Probe probe = padded_probe(decoder, PROBE_SEQUENCE);
    Array slots;
    if (!run_on(decoder, repeat ? input(repeat, 0) : given, &probe, &slots))
        return false;
    int64_t batch = probe.sizes[ROLE_BATCH];
    bool holds = true;
    for (int64_t row = 0; holds && row < batch; row++) {
        int64_t count = tokens_before(&probe, row, probe_total(&probe));
        int64_t expected = is_gqa ? count - 1 : count - probe.sizes[ROLE_SEQUENCE];
        holds = array_real(&slots, row * (slots.count / batch)) == (double)expected;
    }
    array_free(&slots);
    return holds;
}

/* Whether nothing that the caller passes, positions apart, decides which keys a token sees. */
static bool is_unmasked(const Decoder *decoder, const Attention *attention)
{
    const Flow *flow = &decoder->flow;
    Sources harmless = sources_of(flow, decoder->positions) | FROM_MATMUL;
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

MaskConvention convention_of_masks(const Decoder *decoder)
{
    const Flow *flow = &decoder->flow;
    MaskConvention convention = MASK_ABSENT;
    EACH (attention, decoder->attentions) {
        const Value *keys = attention->key ? attention->key : attention->query;
        /* The mask of a cross attention is about other tokens. */
        if (!(sources_of(flow, keys) & sources_of(flow, decoder->tokens)))
            continue;
        if (hides_padding(decoder, attention))
            return MASK_ENDS_WITH_NEW_TOKENS;
        if (!is_unmasked(decoder, attention))
            convention = MASK_UNKNOWN;
    }
    return convention;
}
