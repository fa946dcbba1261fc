/* A fused operator keeps its intermediate values to itself, and computes them in its own type.
 * These check that the graph can do without them. */
#pragma once

#include "attention/find.h"

typedef struct Insides {
    Values values;
    Nodes readers;  /* that may read them, besides the nodes that give them */
    Values outputs; /* those that may be graph outputs */
} Insides;

/* Readers of a shape alone do not count. */
MUST_CHECK bool check_private(Insides insides, Error *why);
/* Whether none of the values is rounded to a narrower type. */
MUST_CHECK bool check_precision(Values values, Dtype dtype, Error *why);
/* Both of those for the scores of an attention that is spelt out, and that its Softmax is over
 * their last axis. */
MUST_CHECK bool check_softmax(const Attention *attention, Dtype dtype, Arena *arena, Error *why);
