/* genai's past_present_share_buffer, with which each state is updated in place. */
#pragma once

#include "ir/ir.h"

/* Whether the model still computes the same then. It must have its Interface. */
bool can_share_states(const Model *model, Arena *arena);

/* A state whose past some node may read after the present has overwritten it, or NULL. */
const State *find_state_read_too_late(const Model *model, StateKind kind);
