/* Where a norm gives its operand a known size, whether it is fused or spelt out. */
#pragma once

#include "ir/ir.h"

bool is_fused_norm(const Node *node);
/* Whether a node is the step of a spelt-out norm that divides by the root of a mean. */
bool divides_by_spread(const Node *node);
