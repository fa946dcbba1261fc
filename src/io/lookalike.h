/* Files that people pass by mistake, told by their first bytes. */
#pragma once

#include "os/source.h"

/* What to say of a file that did not parse as a model. NULL if it resembles nothing known. */
const char *describe_lookalike(const Source *source);

bool is_lfs_pointer(const Source *source);
