#include "diff/unmodelled.h"

#include "base/text.h"
#include "io/payload.h"
#include "model/calibrated.h"
#include "weights/compare.h"

#include <inttypes.h>
#include <string.h>

/* The message, less its name, its notes and where it was stored. */
static Buffer packed_elements(const Onnx__TensorProto *proto)
{
    Onnx__TensorProto elements = *proto;
    elements.name = NULL;
    elements.doc_string = NULL;
    elements.n_metadata_props = 0;
    elements.n_external_data = 0;
    elements.has_data_location = false;
    Buffer packed = {0};
    append_message(&packed, &elements.base);
    return packed;
}

static bool same_opaque_elements(const Tensor *a, const Tensor *b)
{
    Buffer left = packed_elements(a->origin), right = packed_elements(b->origin);
    bool same = left.size == right.size && memcmp(left.bytes, right.bytes, left.size) == 0;
    buffer_free(&left);
    buffer_free(&right);
    return same;
}

bool same_tensors(ModelPair *models, const Tensor *a, const Tensor *b)
{
    bool same = false;
    if (!models->failed && !tensors_equal(a, b, models->workers, &same, models->err))
        models->failed = true;
    return same && (!is_opaque(a) || !is_opaque(b) || same_opaque_elements(a, b));
}

uint64_t fingerprint_of(ModelPair *models, const Tensor *tensor)
{
    uint64_t fingerprint = 0;
    models->failed |= !tensor_fingerprint(tensor, &fingerprint, models->err);
    return fingerprint;
}

uint64_t digest_of(ModelPair *models, const Tensor *tensor)
{
    uint64_t digest = 0;
    models->failed |= !tensor_digest(tensor, &digest, models->err);
    return digest;
}

static bool same_bytes(PackedField a, PackedField b)
{
    size_t size = (size_t)(a.end - a.start);
    return size == (size_t)(b.end - b.start) && memcmp(a.start, b.start, size) == 0;
}

/* Field by field. A tensor in a message is only a stub that refers to the stored one. */
static bool same_packed(ModelPair *models, const ProtobufCMessageDescriptor *schema, PackedField a,
                        PackedField b)
{
    if (schema == &onnx__tensor_proto__descriptor)
        return same_tensors(models, models->a->stored.at[stub_index(a)],
                            models->b->stored.at[stub_index(b)]);
    const uint8_t *at_a = a.content, *at_b = b.content;
    while (at_a < a.end && at_b < b.end) {
        PackedField left = take_field(&at_a, a.end), right = take_field(&at_b, b.end);
        const ProtobufCMessageDescriptor *inner =
            message_in(protobuf_c_message_descriptor_get_field(schema, left.number));
        if (left.number != right.number)
            return false;
        bool same = inner ? same_packed(models, inner, left, right) : same_bytes(left, right);
        if (!same)
            return false;
    }
    return at_a == a.end && at_b == b.end;
}

bool same_messages(ModelPair *models, const void *a, const void *b)
{
    Buffer left = {0}, right = {0};
    append_message(&left, a);
    append_message(&right, b);
    bool same = same_packed(models, ((const ProtobufCMessage *)a)->descriptor, whole_message(&left),
                            whole_message(&right));
    buffer_free(&left);
    buffer_free(&right);
    return same;
}

bool same_sparse_initializers(ModelPair *models, const Graph *a, const Graph *b)
{
    const Onnx__GraphProto *left = a->origin, *right = b->origin;
    bool same = left->n_sparse_initializer == right->n_sparse_initializer;
    for (size_t i = 0; same && i < left->n_sparse_initializer; i++)
        same = same_messages(models, left->sparse_initializer[i], right->sparse_initializer[i]);
    return same;
}

static void add_label(Arena *arena, Strings *labels, const char *key, const char *value)
{
    if (key && value && *value)
        PUSH(arena, labels, arena_printf(arena, "%s: %s", key, value));
}

Strings model_labels(const Model *model, Arena *arena)
{
    const Onnx__ModelProto *proto = model->origin;
    Strings labels = {0};
    add_label(arena, &labels, "producer", proto->producer_name);
    add_label(arena, &labels, "producer version", proto->producer_version);
    add_label(arena, &labels, "model domain", proto->domain);
    if (proto->model_version)
        add_label(arena, &labels, "model version",
                  arena_printf(arena, "%" PRId64, proto->model_version));
    for (size_t i = 0; i < proto->n_metadata_props; i++) {
        const char *key = proto->metadata_props[i]->key, *value = proto->metadata_props[i]->value;
        /* It has a letter for each channel, and any change in it shows in the weights. */
        bool is_record = key && equals(key, CALIBRATED_WEIGHTS_KEY);
        add_label(arena, &labels, key, is_record ? "{...}" : value);
    }
    return labels;
}
