/* Which nodes and values have numbers that a 16-bit float would spoil.
 *
 * Activations are taken to be of a usual magnitude: that is what the user says by asking for the
 * type. Two dataflow analyses find the exceptions that the graph itself shows. range.c goes
 * forwards, and finds values that may overflow or underflow. precision.c goes backwards, and finds
 * values in which every digit counts, such as the angles of RoPE. */
#pragma once

#include "attention/decoder.h"
#include "engine/rewriter.h"
#include "passes/dtype/sentinels.h"

typedef struct Numbers {
    const char **node_needs_f32;  /* by node id: why it must compute in f32, or NULL */
    const char **value_needs_f32; /* by value id: why it must be f32 if it is a port, or NULL */
    const Sentinels *sentinels;   /* NULL if the type is f32, which holds them all */
} Numbers;

/* `nodes` has all nodes in order, those of a subgraph before its owner. */
MUST_CHECK bool study_numbers(Rewriter *rw, const Decoder *decoder, Nodes nodes, Dtype dtype,
                              Numbers *numbers);
