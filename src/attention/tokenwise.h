/* Which nodes treat each token by itself, so that tokens may be reordered within a row before or
 * after them alike. The decoder must come from visit_decoder(). */
#pragma once

#include "attention/decoder.h"

/* For a value of shape [batch, ..., new, ...] whose other sizes are fixed: the axis of the new
 * tokens. It is 0 for [batch * new, ...]. Else -1. */
int token_axis(const Decoder *decoder, const Value *value);
/* For a value that has one. */
bool is_same_for_all_tokens(const Value *value);

/* If true, each operand either has a token axis or is the same for all tokens. */
bool is_tokenwise(const Decoder *decoder, const Node *node);
