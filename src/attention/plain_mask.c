#include "attention/plain_mask.h"

#include "attention/visibility.h"

#include <stdlib.h>

/* Whether each token of the probe that the masks were last run on sees just what the kind says. */
static bool sees_as(const Masks *masks, PlainMask kind)
{
    const int64_t *sizes = masks->probe.sizes;
    int64_t length = sizes[ROLE_SEQUENCE], heads = masks->varies_by_head ? masks->heads : 1;
    Visibility *by_slot = reallocate(NULL, (size_t)length, sizeof *by_slot);
    bool holds = true;
    for (int64_t query = 0; holds && query < sizes[ROLE_BATCH] * heads * length; query++) {
        int64_t token = query % length;
        find_visibility(masks, query / length / heads, query / length % heads, token, by_slot);
        for (int64_t slot = 0; holds && slot < length; slot++)
            holds =
                by_slot[slot] == (kind == HIDES_LATER_TOKENS && slot > token ? HIDDEN : VISIBLE);
    }
    free(by_slot);
    return holds;
}

/* A prompt that cannot be computed is beyond a table, where the model cannot run either. */
static bool holds_for(Masks *masks, PlainMask kind, int64_t batch, int64_t length, bool must_run)
{
    Probe probe = make_probe(masks->decoder, (ProbeSizes){.batch = batch, .new_tokens = length});
    Outcome outcome = run_masks(masks, probe);
    return outcome == EVALUATED ? sees_as(masks, kind) : outcome == INVALID && !must_run;
}

static bool holds_for_long_prompts(Masks *masks, PlainMask kind, const Program *program)
{
    int64_t table = program->longest_table;
    Probe beyond = make_probe(masks->decoder, (ProbeSizes){.batch = 1, .new_tokens = table + 1});
    if (table && run_masks(masks, beyond) == INVALID)
        return holds_for(masks, kind, 1, table, true);
    return program_reach(program) <= LONGEST_PROMPT &&
           holds_for(masks, kind, 1, LONGEST_PROMPT, true);
}

static bool is_of_kind(Masks *masks, PlainMask kind)
{
    enum { SHORT_PROMPT = 5, MEDIUM_PROMPT = 67, MOST_ROWS = 64 };
    bool holds = holds_for(masks, kind, 2, SHORT_PROMPT, true) &&
                 holds_for(masks, kind, 1, 1, true) &&
                 holds_for(masks, kind, 1, MEDIUM_PROMPT, false);
    for (size_t i = 0; holds && i < masks->count; i++) {
        const Program *program = masks->at[i].program;
        EACH (threshold, program->thresholds)
            holds = holds && (*threshold > LONGEST_PROMPT ||
                              (holds_for(masks, kind, 1, *threshold, false) &&
                               holds_for(masks, kind, MIN(*threshold, MOST_ROWS) + 1, 2, false)));
        holds = holds && holds_for_long_prompts(masks, kind, program);
    }
    return holds;
}

static bool depends_on_sizes_alone(const Masks *masks)
{
    for (size_t i = 0; i < masks->count; i++) {
        const Program *program = masks->at[i].program;
        if (program->reads_mask || program->reads_positions ||
            program->longest_table > LONGEST_PROMPT)
            return false;
    }
    return true;
}

PlainMask classify_plain_mask(const Decoder *decoder, const Attention *attention, int64_t heads,
                              Map *verdicts)
{
    if (!decoder->sizes || !dim_is(decoder->sizes[ROLE_PAST], 0) ||
        decoder->interface->states.count || attention->biases.count != attention->masks.count)
        return NOT_PLAIN;
    Arena scratch = {0};
    Masks masks;
    PlainMask kind = NOT_PLAIN;
    if (compile_masks(decoder, attention, heads, &scratch, &masks, &(Error){.message = ""}) &&
        depends_on_sizes_alone(&masks)) {
        Buffer key = {0};
        append_masks_key(&key, &masks);
        PlainMask **known = (PlainMask **)map_slot(verdicts, key.bytes, key.size);
        buffer_free(&key);
        if (!*known && is_of_kind(&masks, HIDES_NOTHING))
            kind = HIDES_NOTHING;
        else if (!*known && is_of_kind(&masks, HIDES_LATER_TOKENS))
            kind = HIDES_LATER_TOKENS;
        if (!*known)
            *known = arena_copy(verdicts->arena, &kind, 1, sizeof kind);
        kind = **known;
        free_mask_values(&masks);
    }
    arena_free(&scratch);
    return kind;
}
