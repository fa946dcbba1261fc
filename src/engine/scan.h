/* Makes a loop over tokens. */
#pragma once

#include "engine/build.h"

/* Gives one token's result, and updates the state. */
typedef Value *EmitStep(Rewriter *rw, Value **state, Values token, const void *context);

/* The sequences are [batch, new, ...], and so is the result. All types must be known. With exactly
 * one token there is no loop. Needs opset 11. */
Value *emit_scan(Rewriter *rw, Value **state, Values sequences, EmitStep *step,
                 const void *context);
