#include "report/inspection.h"

#include "base/text.h"
#include "diff/describe.h"
#include "ir/print.h"
#include "model/experts.h"

#include <inttypes.h>

static const char *attention_form(const LayerOutline *layer)
{
    return layer->node->op == OP_Softmax ? "unfused" : layer->node->type;
}

static const char *describe_layer(Arena *arena, const LayerOutline *layer)
{
    Buffer out = {0};
    buffer_printf(&out, "%s", attention_form(layer));
    if (layer->heads != UNKNOWN_SIZE)
        buffer_printf(&out, ", %" PRId64 " heads", layer->heads);
    if (layer->head_size != UNKNOWN_SIZE)
        buffer_printf(&out, " of size %" PRId64, layer->head_size);
    if (layer->kv_heads != UNKNOWN_SIZE)
        buffer_printf(&out, ", %" PRId64 " KV heads", layer->kv_heads);
    if (layer->window > 0)
        buffer_printf(&out, ", window %" PRId64, layer->window);
    return buffer_finish(&out, arena);
}

static void print_layers(Buffer *out, Arena *arena, const Outline *outline)
{
    typedef struct Kind {
        const char *text;
        VEC(int) layers;
    } Kind;
    Map by_text = {.arena = arena};
    VEC(Kind *) kinds = {0};
    EACH (layer, outline->layers) {
        const char *text = describe_layer(arena, layer);
        void **slot = map_name_slot(&by_text, text);
        if (!*slot)
            PUSH(arena, &kinds, *slot = arena_copy(arena, &(Kind){.text = text}, 1, sizeof(Kind)));
        Kind *kind = *slot;
        PUSH(arena, &kind->layers, (int)(layer - outline->layers.at));
    }
    print_row(out, "layers", "%zu", outline->layers.count);
    EACH (kind, kinds)
        print_row(out, kind == kinds.at ? "attention" : "", "%s: %s",
                  format_layers(arena, (*kind)->layers.at, (*kind)->layers.count), (*kind)->text);
}

static uint64_t cache_bytes_per_token(const Outline *outline)
{
    uint64_t bits = 0;
    EACH (cache, outline->caches)
        bits += (uint64_t)cache->heads * (uint64_t)cache->head_size *
                dtype_bits(cache->state->input->as_input->dtype);
    return bits / 8;
}

static void print_cache(Buffer *out, Arena *arena, const Outline *outline)
{
    const CacheOutline *first = outline->caches.at;
    if (!outline->caches.count)
        print_row(out, "KV cache", "%s",
                  outline->interface->kv_caches.count ? "of a form that is not understood"
                                                      : "none");
    else
        print_row(out, "KV cache", "%s, %s, %s per token",
                  first->length == UNKNOWN_SIZE
                      ? "growing"
                      : arena_printf(arena, "static, for %" PRId64 " tokens", first->length),
                  dtype_name(first->state->input->as_input->dtype),
                  format_size(arena, cache_bytes_per_token(outline)));
    if (outline->has_gqa && outline->interface->mask)
        print_row(out, "padding", "%s", needs_right_padding(outline) ? "right only" : "any");
    if (outline->context != UNKNOWN_SIZE && outline->caches.count)
        print_row(out, "context", "at most %" PRId64 " tokens", outline->context);
}

/* One row for each different text, with how often it occurs. */
static void print_counted(Buffer *out, Arena *arena, const char *label, Strings texts)
{
    Map counts = {.arena = arena};
    Strings kinds = {0};
    EACH (text, texts) {
        size_t **count = (size_t **)map_name_slot(&counts, *text);
        if (!*count) {
            *count = NEW(arena, size_t, 1);
            PUSH(arena, &kinds, *text);
        }
        ++**count;
    }
    EACH (kind, kinds)
        print_row(out, kind == kinds.at ? label : "", "%zu x %s",
                  *(const size_t *)map_get_name(&counts, *kind), *kind);
}

static const char *mixture_form(const MixtureOutline *mixture)
{
    return mixture->fused ? mixture->fused->type : "unfused";
}

static void print_mixtures(Buffer *out, Arena *arena, MixtureOutlines mixtures)
{
    Strings texts = {0};
    EACH (mixture, mixtures) {
        Buffer text = {0};
        buffer_printf(&text, "%s, %" PRId64 " experts", mixture_form(mixture), mixture->experts);
        if (mixture->k > 0)
            buffer_printf(&text, ", %" PRId64 " for each token", mixture->k);
        MoeForm form = mixture->fused ? moe_form(mixture->fused) : (MoeForm){0};
        if (form.width)
            buffer_printf(&text, ", %s of width %" PRId64, activation_name(form.activation.kind),
                          form.width);
        if (form.bits)
            buffer_printf(&text, ", %" PRId64 " bits", form.bits);
        PUSH(arena, &texts, buffer_finish(&text, arena));
    }
    print_counted(out, arena, "experts", texts);
}

/* All sizes of a recurrent state but the batch's are fixed. */
static uint64_t bytes_per_sequence(const State *state)
{
    const Declaration *declared = state->input->as_input;
    uint64_t bytes = dtype_bits(declared->dtype) / 8;
    for (int axis = 1; axis < declared->rank; axis++)
        bytes *= (uint64_t)declared->dims[axis].size;
    return bytes;
}

static void print_states(Buffer *out, Arena *arena, const Interface *interface)
{
    Strings texts = {0};
    uint64_t bytes = 0;
    EACH (state, interface->states) {
        if ((*state)->kind != RECURRENT_STATE)
            continue;
        const Declaration *declared = (*state)->input->as_input;
        Strings sizes = {0};
        for (int axis = 1; axis < declared->rank; axis++)
            PUSH(arena, &sizes, arena_printf(arena, "%" PRId64, declared->dims[axis].size));
        PUSH(arena, &texts,
             arena_printf(arena, "%s[%s]", dtype_name(declared->dtype), join(arena, sizes, ",")));
        bytes += bytes_per_sequence(*state);
    }
    print_counted(out, arena, "recurrent states", texts);
    if (bytes)
        print_row(out, "", "%s per sequence", format_size(arena, bytes));
}

/* The roles' own names are JSON keys, and two of them are too short to read. */
static const char *weight_role_label(WeightRole role)
{
    switch (role) {
    case HEAD: return "lm_head";
    case ROTARY_TABLE: return "RoPE tables";
    default: return weight_role_name(role);
    }
}

static void print_weights(Buffer *out, Arena *arena, const Inventory *inventory)
{
    Strings types = {0};
    for (Dtype dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (inventory->by_dtype[dtype])
            PUSH(arena, &types,
                 arena_printf(arena, "%s %s", dtype_name(dtype),
                              format_size(arena, inventory->by_dtype[dtype])));
    print_row(out, "weights", "%s%s%s", format_size(arena, inventory->total),
              types.count ? ": " : "", join(arena, types, ", "));
    for (WeightRole role = 0; role < WEIGHT_ROLES; role++)
        if (inventory->by_role[role])
            print_row(out, arena_printf(arena, "  %s", weight_role_label(role)), "%s",
                      format_size(arena, inventory->by_role[role]));
    EACH (name, inventory->tied)
        print_row(out, "tied", "'%s' is both an embedding table and a MatMul's weight", *name);
}

static void print_ports(Buffer *out, const char *label, Ports ports)
{
    EACH (port, ports)
        print_row(out, port == ports.at ? label : "", "%s %s", port->name, port->type);
}

static const char *domain_name(const Opset *opset)
{
    return is_onnx_domain(opset->domain) ? "ai.onnx" : opset->domain;
}

void print_inspection(Buffer *out, const Inspection *inspection)
{
    Arena arena = {0};
    const Model *model = inspection->model;
    Strings opsets = {0}, able = {0};
    EACH (opset, model->opsets)
        PUSH(&arena, &opsets,
             arena_printf(&arena, "%s %" PRId64, domain_name(opset), opset->version));
    print_row(out, "format", "IR %" PRId64 "; %s; %zu nodes; %zu data file%s", model->ir_version,
              join(&arena, opsets, ", "), inspection->nodes, model->sources.count - 1,
              plural(model->sources.count - 1));
    print_ports(out, "inputs", input_ports(model, &arena));
    print_ports(out, "outputs", output_ports(model, &arena));
    print_layers(out, &arena, &inspection->outline);
    print_mixtures(out, &arena, inspection->mixtures);
    print_cache(out, &arena, &inspection->outline);
    print_states(out, &arena, inspection->outline.interface);
    print_weights(out, &arena, &inspection->inventory);
    EACH (each, inspection->providers)
        if (!each->obstacle)
            PUSH(&arena, &able,
                 each->since == OLDEST_RUNTIME
                     ? each->provider
                     : arena_printf(&arena, "%s (from %s)", each->provider,
                                    format_version(&arena, each->since)));
    print_row(out, "runs on", "%s",
              able.count ? join(&arena, able, ", ") : "none of the known execution providers");
    const char *label = "does not run on";
    EACH (each, inspection->providers) {
        if (each->obstacle) {
            print_row(out, label, "%s, which %s", each->provider, each->obstacle);
            label = "";
        }
    }
    arena_free(&arena);
}

static void add_size(cJSON *parent, const char *key, int64_t size)
{
    cJSON_AddItemToObject(parent, key,
                          size < 0 ? cJSON_CreateNull() : cJSON_CreateNumber((double)size));
}

static void add_port(cJSON *list, const char *name, const Declaration *declared)
{
    cJSON *item = add_item(list);
    add_text(item, "name", name);
    add_text(item, "type", declared->dtype ? dtype_name(declared->dtype) : NULL);
    cJSON *shape = declared->rank == UNKNOWN_RANK ? cJSON_CreateNull() : cJSON_CreateArray();
    cJSON_AddItemToObject(item, "shape", shape);
    for (int i = 0; i < declared->rank; i++) {
        if (declared->dims[i].size >= 0)
            cJSON_AddItemToArray(shape, cJSON_CreateNumber((double)declared->dims[i].size));
        else
            add_text(shape, NULL, declared->dims[i].name);
    }
}

static void add_outline(cJSON *document, const Outline *outline)
{
    cJSON *layers = cJSON_AddArrayToObject(document, "layers");
    EACH (layer, outline->layers) {
        cJSON *item = add_item(layers);
        add_text(item, "attention", attention_form(layer));
        add_size(item, "heads", layer->heads);
        add_size(item, "kv_heads", layer->kv_heads);
        add_size(item, "head_size", layer->head_size);
        add_size(item, "window", layer->window);
    }
    const Interface *interface = outline->interface;
    cJSON *roles = cJSON_AddObjectToObject(document, "roles");
    add_text(roles, "tokens", interface->tokens ? interface->tokens->name : NULL);
    add_text(roles, "mask", interface->mask ? interface->mask->name : NULL);
    add_text(roles, "positions", interface->positions ? interface->positions->name : NULL);
    add_size(document, "context", outline->context);
    add_text(document, "padding", needs_right_padding(outline) ? "right" : "any");
    cJSON *cache = outline->caches.count ? cJSON_CreateObject() : cJSON_CreateNull();
    cJSON_AddItemToObject(document, "cache", cache);
    if (outline->caches.count) {
        add_text(cache, "type", dtype_name(outline->caches.at[0].state->input->as_input->dtype));
        add_size(cache, "slots", outline->caches.at[0].length);
        add_size(cache, "bytes_per_token", (int64_t)cache_bytes_per_token(outline));
    }
}

static void add_mixtures(cJSON *list, MixtureOutlines mixtures)
{
    EACH (mixture, mixtures) {
        cJSON *item = add_item(list);
        add_text(item, "form", mixture_form(mixture));
        add_size(item, "experts", mixture->experts);
        add_size(item, "experts_per_token", mixture->k);
    }
}

static void add_states(cJSON *list, const Interface *interface)
{
    EACH (state, interface->states) {
        if ((*state)->kind != RECURRENT_STATE)
            continue;
        cJSON *item = add_item(list);
        add_text(item, "input", (*state)->input->name);
        add_text(item, "output", present_of(*state)->name);
        add_size(item, "bytes_per_sequence", (int64_t)bytes_per_sequence(*state));
    }
}

static void add_inventory(cJSON *weights, const Inventory *inventory)
{
    add_size(weights, "bytes", (int64_t)inventory->total);
    cJSON *by_role = cJSON_AddObjectToObject(weights, "by_role"),
          *by_type = cJSON_AddObjectToObject(weights, "by_type");
    for (WeightRole role = 0; role < WEIGHT_ROLES; role++)
        add_size(by_role, weight_role_name(role), (int64_t)inventory->by_role[role]);
    for (Dtype dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (inventory->by_dtype[dtype])
            add_size(by_type, dtype_name(dtype), (int64_t)inventory->by_dtype[dtype]);
    add_texts(weights, "tied", inventory->tied);
}

cJSON *record_inspection(const Inspection *inspection)
{
    Arena arena = {0};
    const Model *model = inspection->model;
    cJSON *document = new_document();
    add_size(document, "ir_version", model->ir_version);
    cJSON *opsets = cJSON_AddObjectToObject(document, "opsets");
    EACH (opset, model->opsets)
        add_size(opsets, printable(&arena, domain_name(opset)), opset->version);
    add_size(document, "nodes", (int64_t)inspection->nodes);
    cJSON *files = cJSON_AddArrayToObject(document, "files");
    EACH (source, model->sources)
        add_text(files, NULL, (*source)->path);
    cJSON *inputs = cJSON_AddArrayToObject(document, "inputs"),
          *outputs = cJSON_AddArrayToObject(document, "outputs");
    EACH (value, model->graph->inputs)
        add_port(inputs, (*value)->name, (*value)->as_input);
    EACH (out, model->graph->outputs)
        add_port(outputs, (*out)->use.value->name, (*out)->declared);
    add_outline(document, &inspection->outline);
    add_mixtures(cJSON_AddArrayToObject(document, "mixtures"), inspection->mixtures);
    add_states(cJSON_AddArrayToObject(document, "states"), inspection->outline.interface);
    add_inventory(cJSON_AddObjectToObject(document, "weights"), &inspection->inventory);
    cJSON *providers = cJSON_AddArrayToObject(document, "eps");
    EACH (each, inspection->providers) {
        cJSON *item = add_item(providers);
        add_text(item, "name", each->provider);
        cJSON_AddBoolToObject(item, "runs", !each->obstacle);
        add_text(item, "min_ort_version",
                 each->obstacle ? NULL : format_version(&arena, each->since));
        add_text(item, "reason", each->obstacle);
    }
    arena_free(&arena);
    return document;
}
