/* The two properties that let a graph's cosines and sines be replaced by tables, and its tokens be
 * given other positions. Both are checked on probes, which are evidence and not proof. */
#pragma once

#include "attention/rope_factor.h"

/* Whether each token gets the table's row for its position, whatever else the call holds. Dynamic
 * NTK scaling and LongRoPE do not, once their frequencies change with the sequence's length. */
bool depends_on_position_only(const RopeFactor *factor);

/* Whether each pair's angle grows by the same step from one position to the next, at a constant
 * amplitude. Then query @ key depends only on the distance between the two tokens. `epsilon` is
 * that of the tables' type, and the two factors have the same length. */
bool is_relative_encoding(const RopeFactor *cos, const RopeFactor *sin, double epsilon);
