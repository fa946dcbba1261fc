/* A diff, for people and for programs. */
#pragma once

#include "diff/diff.h"
#include "report/phrases.h"

/* Long runs of lines are shortened. */
void print_diff(Buffer *out, const Diff *diff, bool in_colour);
/* Adds the whole diff to an object. */
void add_diff(cJSON *parent, const Diff *diff);

/* "gqa, pack-qkv: layers 0-31" */
const char *change_title(Arena *arena, const Change *change);
/* "float[64,32] -> float[32,64]" */
const char *weight_change_types(Arena *arena, const WeightChange *change);
/* "MLP up projection, layers 0-31", or else the name of the first weight. */
const char *weight_change_subject(Arena *arena, const WeightChange *change);
