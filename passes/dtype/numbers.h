/* Which nodes have numbers that a 16-bit float would spoil.
 *
 * Activations are taken to be of a usual size, which is what the user says by asking for the type.
 * Two sweeps find the exceptions that the graph itself shows. Forwards: values that may be far
 * larger or smaller than usual, up to the node that brings them back. Backwards: values whose every
 * digit counts, such as an angle. */
#pragma once

#include "attention/decoder.h"
#include "engine/rewriter.h"
#include "passes/dtype/stand_ins.h"

typedef struct Numbers {
    const char **demands;      /* by node id: why it must compute in f32, or NULL */
    const char **wide;         /* by value id: why it must be handed over in f32, or NULL */
    const StandIns *stand_ins; /* NULL for f32, which needs none */
} Numbers;

/* `nodes` has all nodes in order, those of a subgraph before its owner. */
MUST_CHECK bool study_numbers(Rewriter *rw, const Decoder *decoder, Nodes nodes, Dtype dtype,
                              Numbers *numbers);
