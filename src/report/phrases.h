/* Pieces that several reports share. */
#pragma once

#include "base/buffer.h"

#include <cJSON.h>

/* The version of every JSON document. Keys are added without raising it, and never removed. */
enum { JSON_VERSION = 1 };

/* A label, and in a second column the text, made printable. */
void print_row(Buffer *out, const char *label, const char *format, ...) PRINTF(3, 4);

/* "layers 0-2, 5", from rising numbers. */
const char *format_layers(Arena *arena, const int *layers, size_t count);

/* With a capital and a full stop. */
const char *as_sentence(Arena *arena, const char *phrase);

/* Text with all that means something in HTML escaped. */
void print_escaped(Buffer *out, const char *text);

cJSON *new_document(void);
cJSON *add_item(cJSON *list);
/* Adds someone else's text as valid UTF-8 without control characters; NULL becomes null. Without a
 * key, `parent` is a list. */
void add_text(cJSON *parent, const char *key, const char *text);
void add_texts(cJSON *parent, const char *key, Strings texts);
/* An object with the numbers `before` and `after`. */
void add_pair(cJSON *parent, const char *key, double before, double after);
