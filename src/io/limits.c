#include "io/limits.h"

#include "io/walk.h"

typedef struct Census {
    size_t nodes, fields;
} Census;

static bool count(void *context, Cursor *cursor, const ProtobufCMessageDescriptor *schema,
                  const ProtobufCFieldDescriptor *known, Field field)
{
    (void)cursor, (void)schema, (void)field;
    Census *census = context;
    census->fields++;
    if (message_in(known) == &onnx__node_proto__descriptor)
        census->nodes++;
    return census->nodes <= MAX_NODES && census->fields <= MAX_FIELDS;
}

bool check_limits(const Source *source, Error *err)
{
    if (source->status.size > MAX_MESSAGE_SIZE)
        return fail(err, "is larger than the 2 GiB that an ONNX model file can be");
    Census census = {0};
    walk_model(source, count, &census);
    if (census.nodes > MAX_NODES)
        return fail(err, "has more than the limit of %d nodes", MAX_NODES);
    return census.fields <= MAX_FIELDS ||
           fail(err, "has more than the limit of %d protobuf fields, apart from its weights",
                MAX_FIELDS);
}
