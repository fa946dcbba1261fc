/* Where a norm gives its input a known magnitude, whether it is one operator or decomposed. */
#pragma once

#include "ir/ir.h"

bool is_fused_norm(const Node *node);
/* Whether a node is the step of a decomposed norm that divides by sqrt(mean(...)). */
bool divides_by_deviation(const Node *node);
