/* Decides which nodes and which ports get the type of --dtype. */
#pragma once

#include "engine/retype.h"
#include "target/support.h"

typedef struct Choice {
    Retyping retyping;
    const char **reasons;      /* by node id: why it does not get the type, or NULL */
    const char **port_reasons; /* the same by value id */
} Choice;

/* Also saturates the sentinels (see sentinels.h) that the choice takes into the new type. */
MUST_CHECK bool choose_types(Rewriter *rw, Judge *judge, Choice *choice);
