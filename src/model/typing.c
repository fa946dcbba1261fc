#include "model/typing.h"

#include "base/text.h"
#include "model/states.h"
#include "shapes/call.h"
#include "shapes/infer.h"

typedef struct HeadSizes {
    Dim count, size;
} HeadSizes;

/* `qkv` is [batch, heads, new, size], or [batch, new, heads * size] with `count` heads. */
static HeadSizes heads_of(const Value *qkv, Dim count)
{
    if (qkv && qkv->type.rank == KV_RANK)
        return (HeadSizes){.count = qkv->type.dims[KV_HEADS_AXIS],
                           .size = qkv->type.dims[KV_SIZE_AXIS]};
    return (HeadSizes){.count = count, .size = qkv ? dim_div(last_dim(qkv), count) : dim_unknown()};
}

/* The sizes that a KV cache must have for its update to run at all. */
static HeadSizes sizes_demanded_by(CacheUpdate update)
{
    const HeadSizes unknown = {.count = dim_unknown(), .size = dim_unknown()};
    const Node *node = update.node;
    Dim kv_heads = dim_of(attr_int(node, "kv_num_heads", 0));
    switch (node->op) {
    case OP_Concat:
    case OP_TensorScatter:
        return axis_of((Call){.node = node}, -2) == KV_LENGTH_AXIS
                   ? heads_of(update.appended, dim_unknown())
                   : unknown;
    case OP_Attention: return heads_of(update.appended, kv_heads);
    case OP_GroupQueryAttention: {
        bool packs_two_per_byte = attr_int(node, "kv_cache_bit_width", 0) == 4;
        Dim size = heads_of(output(node, 0), dim_of(attr_int(node, "num_heads", 0))).size;
        return (HeadSizes){.count = kv_heads, .size = packs_two_per_byte ? dim_unknown() : size};
    }
    default: return unknown;
    }
}

static bool learn_size(Value *cache, int axis, Dim size)
{
    bool is_new =
        !dim_is_number(cache->type.dims[axis]) && dim_is_number(size) && size.constant > 0;
    if (is_new)
        set_input_dim(cache, axis, size);
    return is_new;
}

/* Some exporters declare a KV cache's head count and head size as symbols. A symbol is only a name,
 * even if it reads "16", but the update runs with just one size. Returns whether any size is new.
 */
static bool learn_cache_sizes(const Interface *interface)
{
    bool has_learnt = false;
    EACH (cache, interface->kv_caches) {
        Value *past = (*cache)->input;
        EACH_USE (use, past) {
            CacheUpdate update;
            /* A node in a branch may never run. */
            if (past->type.rank != KV_RANK || !cache_update_at(use, &update) ||
                update.node->graph->owner)
                continue;
            HeadSizes heads = sizes_demanded_by(update);
            has_learnt |= learn_size(past, KV_HEADS_AXIS, heads.count);
            has_learnt |= learn_size(past, KV_SIZE_AXIS, heads.size);
        }
    }
    return has_learnt;
}

/* A cache's sizes may be known only once the layers before it are typed. */
static void infer_with_caches(Model *model, bool optimistic)
{
    do
        infer_model(model, optimistic);
    while (learn_cache_sizes(&model->interface));
}

/* Tokens are [batch, new, ...], or with heads [batch, heads, new, size]. */
static int sequence_axis(const Value *tokens)
{
    return tokens->as_input->rank == KV_RANK ? KV_LENGTH_AXIS : 1;
}

static bool is_named_like(const Value *input, int axis, const Value *tokens, int tokens_axis)
{
    const char *own = input->as_input->dims[axis].name;
    const char *theirs = tokens->as_input->dims[tokens_axis].name;
    return own && theirs && equals(own, theirs);
}

/* Gives the size of one of the tokens' axes to each axis of an input that is named like it. */
static void share_size(const Value *tokens, int tokens_axis, Value *input)
{
    for (int axis = 0; axis < input->type.rank; axis++)
        if (is_named_like(input, axis, tokens, tokens_axis))
            set_input_dim(input, axis, tokens->type.dims[tokens_axis]);
}

void infer_shapes(Model *model)
{
    const Interface *interface = &model->interface;
    type_inputs(model);
    if (interface->tokens && interface->kv_caches.count) {
        EACH (value, model->graph->inputs)
            share_size(interface->tokens, 0, *value);
        /* Not for masks: exporters often give their total length the name of the new one. */
        EACH (value, interface->ids)
            share_size(interface->tokens, sequence_axis(interface->tokens), *value);
    }
    infer_with_caches(model, false);
}

/* A size that the input fixes stays fixed. */
static void assume_dim(Value *input, int axis, Dim dim)
{
    if (input && axis < input->type.rank && !dim_is_number(input->type.dims[axis]))
        set_input_dim(input, axis, dim);
}

static Dim size_with_role(Model *model, SizeRole role, Value *input, int axis)
{
    Dim dim = input->type.dims[axis];
    return dim_is_number(dim) ? dim : new_symbol(model, role, input, axis);
}

/* A cache that is scattered into has room to spare, so its length is not that of the past. */
static Dim past_length(Model *model)
{
    const State *cache = model->interface.kv_caches.count ? model->interface.kv_caches.at[0] : NULL;
    if (!cache || cache->input->type.rank != KV_RANK)
        return dim_of(0);
    if (has_static_cache(&model->interface) && (made_by(present_of(cache), OP_ScatterElements) ||
                                                made_by(present_of(cache), OP_TensorScatter)))
        return new_symbol(model, ROLE_PAST, NULL, 0);
    return size_with_role(model, ROLE_PAST, cache->input, KV_LENGTH_AXIS);
}

static void type_inputs_for_generation(Model *model, Dim sizes[ROLE_COUNT])
{
    const Interface *interface = &model->interface;
    Value *tokens = interface->tokens;
    type_inputs(model);
    Dim batch = size_with_role(model, ROLE_BATCH, tokens, 0);
    Dim sequence = size_with_role(model, ROLE_SEQUENCE, tokens, sequence_axis(tokens));
    Dim past = past_length(model);
    sizes[ROLE_BATCH] = batch;
    sizes[ROLE_SEQUENCE] = sequence;
    sizes[ROLE_PAST] = past;

    EACH (value, model->graph->inputs) {
        for (int axis = 0; axis < (*value)->type.rank; axis++) {
            if (is_named_like(*value, axis, tokens, sequence_axis(tokens)))
                assume_dim(*value, axis, sequence);
            if (is_named_like(*value, axis, tokens, 0))
                assume_dim(*value, axis, batch);
        }
    }
    assume_dim(tokens, sequence_axis(tokens), sequence);
    assume_dim(tokens, 0, batch);
    assume_dim(interface->positions, 1, sequence);
    assume_dim(interface->positions, 0, batch);
    EACH (cache, interface->kv_caches) {
        assume_dim((*cache)->input, KV_BATCH_AXIS, batch);
        assume_dim((*cache)->input, KV_LENGTH_AXIS, past);
    }
    assume_dim(interface->mask, 0, batch);
    assume_dim(interface->mask, 1, dim_add(past, sequence));
}

typedef struct SavedType {
    Value *value;
    Type type;
} SavedType;
typedef VEC(SavedType) SavedTypes;

/* Initializers are left out, as their types are the same in every call. */
static SavedTypes save_types(const Model *model, Arena *arena)
{
    SavedTypes saved = {.at = NEW(arena, SavedType, model->value_count),
                        .capacity = model->value_count};
    EACH_GRAPH (graph, model) {
        EACH (value, graph->inputs)
            PUSH(arena, &saved, (SavedType){.value = *value, .type = (*value)->type});
        EACH_NODE (node, graph)
            for (int i = 0; i < node->output_count; i++)
                if (output(node, i))
                    PUSH(arena, &saved,
                         (SavedType){.value = output(node, i), .type = output(node, i)->type});
    }
    return saved;
}

bool with_generation_shapes(Model *model, GenerationVisitor *visit, void *context)
{
    Arena scratch = {0};
    SavedTypes saved = save_types(model, &scratch);
    Dim sizes[ROLE_COUNT] = {0};
    type_inputs_for_generation(model, sizes);
    infer_with_caches(model, true);
    bool result = visit(sizes, context);
    EACH (each, saved)
        each->value->type = each->type;
    arena_free(&scratch);
    return result;
}
