/* The data files that a file of any name and content refers to. */
#pragma once

#include "base/text.h"

/* The distinct locations of external data, if the file is a graph. It need not be one that
 * read_model() accepts. Most other files are told by their first block; nothing but a regular file
 * is opened. */
Strings locations_in(Arena *arena, const char *path);
