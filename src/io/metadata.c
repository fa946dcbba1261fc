#include "io/metadata.h"

#include "base/text.h"
#include "onnx.pb-c.h"

typedef Onnx__StringStringEntryProto Entry;

static bool has_key(const Entry *entry, const char *key)
{
    return entry->key && equals(entry->key, key);
}

const char *model_metadata(const Model *model, const char *key)
{
    const Onnx__ModelProto *proto = model->origin;
    for (size_t i = 0; proto && i < proto->n_metadata_props; i++)
        if (has_key(proto->metadata_props[i], key))
            return proto->metadata_props[i]->value;
    return NULL;
}

void set_model_metadata(Model *model, const char *key, const char *value)
{
    Arena *arena = &model->arena;
    Onnx__ModelProto *proto = arena_copy(arena, model->origin, 1, sizeof *proto);
    VEC(Entry *) entries = {0};
    for (size_t i = 0; i < proto->n_metadata_props; i++)
        if (!has_key(proto->metadata_props[i], key))
            PUSH(arena, &entries, proto->metadata_props[i]);
    Entry *entry = NEW(arena, Entry, 1);
    onnx__string_string_entry_proto__init(entry);
    entry->key = (char *)key;
    entry->value = (char *)value;
    PUSH(arena, &entries, entry);
    proto->metadata_props = entries.at;
    proto->n_metadata_props = entries.count;
    model->origin = proto;
}
