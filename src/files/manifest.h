/* A folder that rewrite wrote lists its files with their checksums, as `xxhsum -H2` prints them.
 * Only a file that still matches its line is ours to replace. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define MANIFEST ".rewrite-files"

/* `name` is relative to `folder`. */
MUST_CHECK bool add_to_manifest(Buffer *manifest, const char *folder, const char *name, Error *err);

/* The files of a folder that are as rewrite wrote them, and the manifest itself. */
Strings find_own_files(Arena *arena, const char *folder);

/* False also if either cannot be read. */
bool have_same_bytes(const char *first, const char *second);
