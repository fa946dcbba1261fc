/* The files of --report and --html. */
#pragma once

#include "base/buffer.h"
#include "ir/ir.h"

/* Fails if `path` is a file of the model, or holds the weights of another. A NULL path passes. */
MUST_CHECK bool check_side_file(const char *path, const Model *model, Error *err);

/* Writes the text to a file, or to stdout for "-", and frees it. */
MUST_CHECK bool write_side_file(const char *path, Buffer *text, Error *err);
