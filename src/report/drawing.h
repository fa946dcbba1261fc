/* One side of a change as an SVG graph. */
#pragma once

#include "base/buffer.h"
#include "diff/diff.h"

void draw_lines(Buffer *out, Lines lines);
