/* Refuses a model that is too large to hold, before any memory is spent on it. */
#pragma once

#include "os/source.h"

/* Both count through subgraphs and functions. A field costs two bytes in the file and up to some
 * hundred in memory, so the file's size bounds neither. A tensor's elements are not counted. */
enum { MAX_NODES = 2000000, MAX_FIELDS = 30000000 };

/* Says nothing of a damaged file unless it passes a limit first: io/scan.h reports the damage. */
MUST_CHECK bool check_limits(const Source *source, Error *err);
