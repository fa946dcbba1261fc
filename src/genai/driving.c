#include "genai/driving.h"

#include "base/text.h"
#include "genai/sharing.h"
#include "model/states.h"
#include "shapes/infer.h"
#include "survey/outline.h"
#include "target/fpa_intb.h"
#include "verify/plan.h"

#include <stdlib.h>

enum { MOST_LAYERS = 4096, CONVOLUTION_RANK = 3 };

typedef struct Describer {
    Arena *arena;
    Driving *driving;
    const Outline *outline;
    Error *why;
} Describer;

static const char *name_of(const Describer *describer, const Value *value)
{
    return value ? arena_printf(describer->arena, "%s", value->name) : NULL;
}

/* "present.%d.key" and 3 from "present.3.key". NULL if the name has no number. */
static const char *name_pattern(Arena *arena, const char *name, long long *layer)
{
    size_t start = strcspn(name, "0123456789");
    char *rest;
    *layer = strtoll(name + start, &rest, 10);
    bool has_zero_in_front = name[start] == '0' && rest > name + start + 1;
    if (!name[start] || has_zero_in_front || *layer >= MOST_LAYERS || strchr(name, '%'))
        return NULL;
    return arena_printf(arena, "%.*s%%d%s", (int)start, name, rest);
}

/* Keys and values are alike to genai, so the first name is taken for that of the keys. */
static GenaiState kind_of(const Driving *driving, const State *state, const char *pattern)
{
    if (state->kind != KV_CACHE)
        return state->input->type.rank == CONVOLUTION_RANK ? GENAI_CONV : GENAI_RECURRENT;
    const char *keys = driving->past[GENAI_KEY];
    return !keys || equals(keys, pattern) ? GENAI_KEY : GENAI_VALUE;
}

static bool add_state(const Describer *describer, const State *state)
{
    Driving *driving = describer->driving;
    const char *name = state->input->name;
    if (state->kind == OTHER_CACHE || !state->output ||
        (state->kind == KV_CACHE && state->input->type.rank != KV_RANK))
        return fail(describer->why,
                    "its cache '%s' is not [batch, heads, past, head size], or does not come back",
                    name);
    long long layer, present_layer;
    const char *past = name_pattern(describer->arena, name, &layer);
    const char *present = name_pattern(describer->arena, present_of(state)->name, &present_layer);
    if (!past || !present || layer != present_layer)
        return fail(describer->why, "'%s' and '%s' do not have their layer's number in their names",
                    name, present_of(state)->name);
    GenaiState kind = kind_of(driving, state, past);
    if (driving->past[kind] &&
        !(equals(driving->past[kind], past) && equals(driving->present[kind], present)))
        return fail(describer->why, "its state '%s' is named unlike the others of its kind, '%s'",
                    name, driving->past[kind]);
    driving->past[kind] = past;
    driving->present[kind] = present;
    while (driving->layers.count <= (size_t)layer)
        PUSH(describer->arena, &driving->layers, 0);
    driving->layers.at[layer] |= 1U << kind;
    if (kind == GENAI_CONV)
        driving->convolution_state = state->input->as_input->dims[CONVOLUTION_RANK - 1].size;
    return true;
}

/* With convolutions alone, as in LFM2, each layer has either one of those or attention. */
static bool check_layers(const Describer *describer)
{
    const Driving *driving = describer->driving;
    const unsigned attends = 1U << GENAI_KEY | 1U << GENAI_VALUE;
    const unsigned recurs =
        1U << GENAI_CONV | (driving->past[GENAI_RECURRENT] ? 1U << GENAI_RECURRENT : 0);
    EACH (states, driving->layers) {
        bool is_mixed = *states == (attends | recurs) && driving->past[GENAI_RECURRENT];
        bool is_stateless =
            !*states && (driving->past[GENAI_RECURRENT] || !driving->past[GENAI_CONV]);
        if (*states != attends && *states != recurs && !is_mixed && !is_stateless)
            return fail(describer->why, "layer %d has a set of states that genai does not know",
                        (int)(states - driving->layers.at));
    }
    return true;
}

static bool describe_caches(const Describer *describer)
{
    const Outline *outline = describer->outline;
    Driving *driving = describer->driving;
    if (!outline->caches.count)
        return fail(describer->why, "the sizes of its KV cache are not known");
    const CacheOutline *first = outline->caches.at;
    driving->kv_heads = first->heads;
    driving->head_size = first->head_size;
    driving->heads =
        outline->layers.count ? MAX(outline->layers.at[0].heads, first->heads) : first->heads;
    /* Layers may differ in their shapes, but genai gives values the shape of their keys. */
    const CacheOutline **of_layer =
        NEW(describer->arena, const CacheOutline *, driving->layers.count);
    EACH (cache, outline->caches) {
        long long layer;
        name_pattern(describer->arena, cache->state->input->name, &layer);
        const CacheOutline *keys = of_layer[layer] ? of_layer[layer] : cache;
        of_layer[layer] = keys;
        if (cache->heads != keys->heads || cache->head_size != keys->head_size ||
            cache->state->input->type.dtype != first->state->input->type.dtype)
            return fail(describer->why, "'%s' has another shape or type than the keys",
                        cache->state->input->name);
    }
    /* genai shares a static cache whatever it is told. */
    const State *unsafe =
        driving->has_static_cache
            ? find_state_read_too_late(first->state->input->graph->model, KV_CACHE)
            : NULL;
    if (unsafe)
        return fail(describer->why,
                    "it would overwrite the static cache '%s' before all nodes have read it",
                    unsafe->input->name);
    return first->state->input->type.dtype != F8E4M3 || driving->can_share_cache ||
           fail(describer->why,
                "its fp8 KV cache must be updated in place; add --features static-cache");
}

/* Only its name can tell an input that nothing reads. */
static const Value *positions_of(const Model *model)
{
    const Value *positions = model->interface.positions;
    return positions ? positions : input_named(model->graph, "position_ids");
}

static bool describe_inputs(const Describer *describer, const Graph *graph)
{
    const Interface *interface = describer->outline->interface;
    const Value *tokens = interface->tokens, *mask = interface->mask;
    const Value *positions = positions_of(graph->model);
    if (!interface->kv_caches.count)
        return fail(describer->why, "it is no decoder with a KV cache");
    if (!tokens || !dtype_is_index(tokens->type.dtype) || tokens->type.rank != 2)
        return fail(describer->why, "it takes no token ids");
    if (tokens->as_input->dims[1].size >= 0)
        return fail(describer->why, "it takes a fixed number of tokens in a call");
    EACH (value, graph->inputs) {
        bool is_known = *value == tokens || *value == mask || *value == positions;
        if (is_known && (!dtype_is_index((*value)->type.dtype) || (*value)->type.rank != 2))
            return fail(describer->why, "its input '%s' is not a matrix of int32 or int64",
                        (*value)->name);
        if (!is_known && !state_of(*value) && !(*value)->tensor &&
            !equals((*value)->name, "attention_mask"))
            return fail(describer->why, "its input '%s' is not recognised as one that genai feeds",
                        (*value)->name);
    }
    if (mask && positions && mask->type.dtype != positions->type.dtype)
        return fail(describer->why, "its mask and its position ids differ in type");
    describer->driving->tokens = name_of(describer, tokens);
    describer->driving->mask = name_of(describer, mask);
    describer->driving->positions = name_of(describer, positions);
    return true;
}

/* Among several outputs of that shape, only the name tells logits from hidden states. */
static bool describe_logits(const Describer *describer, const Graph *graph)
{
    enum { LOGITS_RANK = 3 };
    Driving *driving = describer->driving;
    int64_t embedded = lookup_limit(describer->outline->interface->tokens);
    EACH (out, graph->outputs) {
        const Value *value = (*out)->use.value;
        if (value->type.rank != LOGITS_RANK || !dim_is_number(last_dim(value)))
            continue;
        if (equals(value->name, "logits") ||
            (!driving->logits && dim_is(last_dim(value), embedded) &&
             *out == graph->outputs.at[0])) {
            driving->logits = name_of(describer, value);
            driving->vocabulary = last_dim(value).constant;
        }
    }
    return driving->logits ||
           fail(describer->why, "it gives no logits over a vocabulary of known size");
}

Driving describe_driving(Model *model, Arena *arena)
{
    Outline outline = outline_model(model, arena);
    const Value *positions = positions_of(model);
    FpaIntb fpa_intb = fpa_intb_for(model);
    Driving driving = {.context = outline.context,
                       .has_static_cache = has_static_cache(&model->interface),
                       .ignores_positions = positions && !positions->uses,
                       .can_share_cache = can_share_states(model, arena),
                       .gains_from_fpa_intb = fpa_intb.dtype != NO_DTYPE,
                       .is_spoilt_by_fpa_intb = fpa_intb.spoiler};
    Error why;
    Describer describer = {.arena = arena, .driving = &driving, .outline = &outline, .why = &why};
    bool ok = describe_inputs(&describer, model->graph);
    EACH (state, model->interface.states)
        ok = ok && add_state(&describer, *state);
    if (!ok || !check_layers(&describer) || !describe_caches(&describer) ||
        !describe_logits(&describer, model->graph))
        driving.obstacle = arena_printf(arena, "%s", why.message);
    return driving;
}
