/* Writes the nodes of a change as lines of text. */
#pragma once

#include "diff/align.h"

/* The nodes of one change in one place, in both models. */
typedef struct Hunk {
    Nodes nodes[SIDES];
} Hunk;

typedef struct LineStyle {
    bool is_signature; /* leave out what differs from layer to layer, so that repeats read alike */
    bool shows_sizes;  /* shape arithmetic is shown as nodes, and not as the sizes that it gives */
} LineStyle;

/* One line for each node. Values that both models have are named by letters, the others by numbers.
 */
void write_lines(Alignment *alignment, const Hunk *hunk, LineStyle style, Lines lines[SIDES],
                 Arena *arena);
