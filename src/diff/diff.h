/* Compares two models by structure. */
#pragma once

#include "diff/result.h"

/* Both models must be typed. If `b` is `a` after a rewrite in memory, changes name their passes. */
MUST_CHECK bool diff_models(ModelPair *models, bool is_rewrite, Arena *arena, Diff *diff);

bool diff_is_empty(const Diff *diff);
