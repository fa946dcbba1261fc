/* What the fuzz targets share. A finding is a sanitizer's report or a failed assertion. */
#pragma once

#include "base/arena.h"

#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A name in a folder that is this process's own. The folder outlives a crash, so that the command
 * line can be tried on the model in it. */
const char *scratch_path(Arena *arena, const char *name);
void write_file(const char *path, const void *bytes, size_t size);

/* An input starts with this many bytes that choose the options. To ONNX text they are a comment.
 * Digits are the choices in order, so "#000000\n" is none. */
enum { HEADER_SIZE = 8 };

/* Inspects or rewrites the serialized model, as the header says. */
void run_on_model(const uint8_t *header, const void *bytes, size_t size);
