/* The nodes and weights that --dtype-exclude and --quantize-exclude name. Passes rename things, so
 * the user's globs are resolved at the start of the pipeline, and every later pass asks here. A
 * node that is inlined from an excluded call is excluded too, and so is a weight that is derived
 * from an excluded one. */
#pragma once

#include "ir/ir.h"

typedef struct Exclusions {
    Map nodes, weights; /* sets, by id */
} Exclusions;

Exclusions no_exclusions(Arena *arena);

void exclude_from_conversion(Exclusions *exclusions, const Node *node);
bool keeps_dtype(const Exclusions *exclusions, const Node *node);

void exclude_from_quantization(Exclusions *exclusions, const Value *weight);
bool stays_float(const Exclusions *exclusions, const Value *weight);
