/* Decides which nodes and which of the model's inputs and outputs get the type of --dtype. */
#pragma once

#include "passes/dtype/retype.h"
#include "target/support.h"

typedef struct Choice {
    Retyping retyping;
    const char **reasons;      /* by node id: why it does not get the type, or NULL */
    const char **port_reasons; /* the same by value id */
} Choice;

/* Also saturates the stand-ins for infinity that the choice takes into the new type. */
MUST_CHECK bool choose_types(Rewriter *rw, Judge *judge, Choice *choice);
