/* The configuration files that exporters leave beside a model. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* Beyond this, an f32 no longer tells positions apart. */
enum { LONGEST_CONTEXT = 1 << 24, DEFAULT_CONTEXT = 32768 };

/* The context length in config.json or genai_config.json. If neither gives one, or on failure,
 * *length is DEFAULT_CONTEXT. */
MUST_CHECK bool read_context_length(const char *folder, int64_t *length, Error *err);
