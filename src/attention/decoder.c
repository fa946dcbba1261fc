#include "attention/decoder.h"

#include <assert.h>

Decoder find_decoder(const Model *model, Arena *arena)
{
    const Interface *interface = &model->interface;
    Value *roles[] = {interface->tokens, interface->mask, interface->positions};
    Decoder decoder = {
        .interface = interface,
        .flow = trace_flow_watching(model, (Values){.at = roles, .count = COUNT(roles)}, arena)};
    decoder.attentions = find_attentions(model, &decoder.flow, arena);
    decoder.tokens = interface->tokens;
    decoder.mask = interface->mask;
    decoder.positions = interface->positions; /*TEMP*/
    EACH (c, interface->kv_caches)
        PUSH(arena, &decoder.caches, (*c)->input); /*TEMP*/
    return decoder;
}

typedef struct Visit {
    Decoder decoder;
    DecoderVisitor *visit;
    void *context;
} Visit;

static bool visit_with_sizes(const Dim sizes[ROLE_COUNT], void *context)
{
    Visit *visit = context;
    visit->decoder.sizes = sizes;
    return visit->visit(&visit->decoder, visit->context);
}

bool visit_decoder(Model *model, Arena *arena, DecoderVisitor *visit, void *context)
{
    Visit call = {.decoder = find_decoder(model, arena), .visit = visit, .context = context};
    return model->interface.tokens ? with_generation_shapes(model, visit_with_sizes, &call)
                                   : visit(&call.decoder, context);
}

bool is_activation(const Decoder *decoder, const Value *value)
{
    const Flow *flow = &decoder->flow;
    Sources harmless =
        sources_of(flow, decoder->mask) | sources_of(flow, decoder->positions) | FROM_MATMUL;
    return (sources_of(flow, value) & ~harmless) != 0;
}

void choose_sizes(const Decoder *decoder, int64_t batch, int64_t sequence, int64_t past,
                  int64_t sizes[ROLE_COUNT])
{
    assert(decoder->sizes);
    const int64_t wanted[ROLE_COUNT] = {
        [ROLE_BATCH] = batch, [ROLE_SEQUENCE] = sequence, [ROLE_PAST] = past};
    sizes[NO_ROLE] = 0;
    for (Role role = ROLE_BATCH; role < ROLE_COUNT; role++)
        sizes[role] =
            dim_is_number(decoder->sizes[role]) ? decoder->sizes[role].constant : wanted[role];
}
