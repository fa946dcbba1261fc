/* The projection that picks a token's experts. */
#pragma once

#include "ir/ir.h"

/* Whether a product's result soon reaches TopK, or the scores of a MoE operator. Adds the nodes on
 * the way, TopK among them, to `path`. */
bool chooses_experts(const Value *result, Arena *arena, Nodes *path);
