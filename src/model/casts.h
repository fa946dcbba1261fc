/* Looks behind the nodes that keep a value's elements. */
#pragma once

#include "ir/ir.h"

Value *unreshaped(Value *value);
/* Skips Casts between floats. */
Value *before_casts(Value *value);
/* Skips both. */
Value *uncast(Value *value);
