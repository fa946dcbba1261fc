/* The router of a mixture of experts: the projection that picks each token's experts. */
#pragma once

#include "ir/ir.h"

/* Whether a MatMul's result soon reaches a TopK, or the router_probs of a MoE operator. Adds the
 * nodes on the way, the TopK among them, to `path`. */
bool chooses_experts(const Value *result, Arena *arena, Nodes *path);
