/* What the guard checks, as integer arithmetic on a call's mask, positions and sizes. */
#pragma once

#include "attention/decoder.h"
#include "engine/build.h"

typedef struct Check {
    const char *id;      /* of the assumption */
    const char *message; /* what is wrong with a call that fails it */
    /* int64, each either [batch, any] or of one element. All are zero in a call that passes. */
    Values faults;
} Check;
typedef VEC(Check) Checks;

/* Emits the nodes, and tells the user which assumptions they cover. The decoder must come from
 * visit_decoder(). For a static cache, no size becomes an operand of arithmetic on the device. */
Checks emit_checks(Rewriter *rw, const Decoder *decoder);
