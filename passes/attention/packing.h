/* Makes one projection of those of queries, keys and values. Each function that can fail declines.
 */
#pragma once

#include "attention/decoder.h"
#include "engine/build.h"
#include "model/projection.h"

enum { QKV = 3 };

/* A projection's tensors, each with N along its first axis; NULL where it has none. */
enum { PART_WEIGHT, PART_SCALES, PART_ZERO_POINTS, PART_BIAS, PARTS };
typedef struct Parts {
    const Tensor *at[PARTS];
} Parts;

/* The nearest one upstream of a value, past any norms and RoPE. It does not decline. */
bool find_projection(const Decoder *decoder, const Value *value, Projection *projection);

bool read_parts(Rewriter *rw, const Projection *projection, Parts *parts);
bool concat_parts(Rewriter *rw, const Projection projections[QKV], Parts *packed);
/* False, without declining, unless every part has `outputs` rows. */
bool select_rows(Arena *arena, Parts *parts, int64_t outputs, Int64s rows);

/* A projection in the form of `like`. */
Value *emit_projection(Rewriter *rw, const Projection *like, Parts parts, int64_t outputs,
                       const char *name);
/* In the place of the first of the three. */
Value *emit_packed_projection(Rewriter *rw, const Projection projections[QKV], Parts packed);
/* Replaces the three by their columns of that. */
void split_among(Rewriter *rw, Value *packed, const Projection projections[QKV]);

/* pack_mha.c: the rule for a MultiHeadAttention. */
bool pack_mha(Rewriter *rw, const Decoder *decoder);
