#include "attention/decoder.h"

Decoder find_decoder(const Model *model, Arena *arena)
{
    const Interface *interface = &model->interface;
    Value *roles[] = {interface->tokens, interface->mask, interface->positions};
    Decoder decoder = {
        .interface = interface,
        .flow = trace_flow_watching(model, (Values){.at = roles, .count = COUNT(roles)}, arena)};
    decoder.attentions = find_attentions(model, &decoder.flow, arena);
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
    Sources harmless = sources_of(flow, decoder->interface->mask) |
                       sources_of(flow, decoder->interface->positions) | FROM_MATMUL;
    return (sources_of(flow, value) & ~harmless) != 0;
}

bool is_cross_attention(const Decoder *decoder, const Attention *attention)
{
    const Value *keys = attention->key ? attention->key : attention->query;
    Sources own = sources_of(&decoder->flow, decoder->interface->tokens);
    if (attention->node->op == OP_GroupQueryAttention || !own)
        return false;
    return !(sources_of(&decoder->flow, keys) & (own | FROM_CACHE));
}
