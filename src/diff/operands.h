/* The three kinds of operand that diff shows by what they are, and not by the node that makes them:
 * weights, small constants, and shape arithmetic. */
#pragma once

#include "ir/ir.h"

/* A constant that is shown by name. Smaller ones are shown by value, as part of their node. */
bool is_weight(const Value *value);
/* All weights of a model, those in Constant nodes too. */
Values weights_of(const Model *model, Arena *arena);

/* A value that is computed from the sizes of the model's inputs alone. */
bool is_sizes(const Value *value);
/* Such a value as a formula: "[batch,past+sequence]". Without names, every size is "size". */
const char *sizes_text(const Value *value, bool with_names, Arena *arena);
