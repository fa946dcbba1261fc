/* The rules of the clean-up pass. None changes a result, beyond the last bit of a folded float. */
#pragma once

#include "engine/build.h"

/* Change rw->root's own inputs or attributes. */
Rule shorten_chain, drop_empty_parts;
/* Replace rw->root. */
Rule drop_no_op, cancel_transposes, name_cast_type, fold_constant, rebuild_sizes;
