/* Which axes of an activation may hold tokens, however it is laid out, and whether a node acts
 * along one. Unlike tokenwise.h, this copes with flattened and routed tokens, and with shapes that
 * inference has lost. The decoder must come from visit_decoder(). */
#pragma once

#include "attention/decoder.h"

/* Whether the node may combine, shift or select the tokens of operand `index`; an operator that is
 * not known may. `ends_in_features` says that the operand's last axis holds no tokens, whatever its
 * shape tells. */
bool acts_across_tokens(const Decoder *decoder, const Node *node, int index, bool ends_in_features);

/* Whether the last axis of a node's result holds no tokens, given the same for its operands. The
 * node must not act across tokens. */
bool result_ends_in_features(const Node *node, const Value *result, bool operands_do);
