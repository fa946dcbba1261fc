/* The rules of the clean-up pass. None changes a result, beyond the last bit of a folded float. */
#pragma once

#include "engine/build.h"

/* Whether a node has an operator that we know, and so has its inputs. A Constant has none. */
static inline bool is_computation(const Node *node)
{
    return node->op != OP_UNKNOWN && node->op != OP_Constant;
}

/* These change rw->root's own inputs or attributes. */
Rule shorten_chain, drop_empty_concat_inputs;
/* These replace rw->root. */
Rule drop_no_op, cancel_transposes, cast_like_to_cast, fold_constant, rebuild_sizes,
    fold_stack_slices;
