#pragma once

#include "engine/build.h"

enum { OPSET_FOR_MERGED = 12 };

/* What the earlier stages leave in rw->state for ignore_first_past(). */
typedef struct MergedDecoder {
    Value *has_past; /* the flag that chose the branch */
    Values caches;
} MergedDecoder;
