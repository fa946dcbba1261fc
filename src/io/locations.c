#include "io/locations.h"

#include "base/map.h"
#include "io/limits.h"
#include "io/walk.h"
#include "os/path.h"

/* A model has a handful of top-level fields that are not messages. Text or numbers that happen to
 * parse have little else. */
enum { MOST_PLAIN_FIELDS = 1000 };

typedef struct Search {
    Arena *arena;
    Map seen;
    Strings locations;
    size_t fields, plain_fields;
} Search;

static void note_entry(Search *search, Cursor *cursor, Field field)
{
    Arena scratch = {0};
    Buffer bytes = {0};
    const Onnx__StringStringEntryProto *entry =
        cursor_copy(cursor, field.content, field.end, &bytes, &(Error){.message = ""})
            ? unpack_message(&scratch, &onnx__string_string_entry_proto__descriptor, &bytes)
            : NULL;
    if (entry && entry->key && entry->value && equals(entry->key, "location") &&
        !map_get_name(&search->seen, entry->value)) {
        char *location = arena_printf(search->arena, "%s", entry->value);
        *map_name_slot(&search->seen, location) = location;
        PUSH(search->arena, &search->locations, location);
    }
    buffer_free(&bytes);
    arena_free(&scratch);
}

static bool look_at(void *context, Cursor *cursor, const ProtobufCMessageDescriptor *schema,
                    const ProtobufCFieldDescriptor *known, Field field)
{
    Search *search = context;
    if (schema == &onnx__model_proto__descriptor && !message_in(known))
        return ++search->plain_fields <= MOST_PLAIN_FIELDS;
    bool could_be_a_path = field.end - field.content <= 2 * (uint64_t)LONGEST_PATH;
    if (message_in(known) && equals(known->name, "external_data") && could_be_a_path)
        note_entry(search, cursor, field);
    return ++search->fields <= MAX_FIELDS;
}

Strings locations_in(Arena *arena, const char *path)
{
    Search search = {.arena = arena, .seen = {.arena = arena}};
    FileStatus status;
    Source source;
    if (os_status(path, &status) && status.kind == REGULAR_FILE && status.size > 0 &&
        status.size <= MAX_MESSAGE_SIZE && source_open(&source, path, &(Error){.message = ""})) {
        walk_model(&source, look_at, &search);
        source_close(&source);
    }
    return search.locations;
}
