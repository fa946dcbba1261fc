/* The file of --tokens: token ids as text, as JSON lists, or as a .npy array. */
#pragma once

#include "base/error.h"

typedef VEC(int64_t) Ids;
typedef VEC(Ids) Sequences;

enum { MOST_TOKENS = 1 << 20 };

/* Each list, or each row of an array or a table, is a sequence. Other numbers are a single one. */
MUST_CHECK bool read_tokens(const char *path, Arena *arena, Sequences *sequences, Error *err);
