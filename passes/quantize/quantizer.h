/* What the steps of --quantize share. quantize.c runs them. */
#pragma once

#include "engine/build.h"
#include "model/matrix.h"
#include "quant/quantize.h"

/* A float MatMul, Gemm or FusedMatMul that can be quantized:
 *
 *     alpha * x @ transpose(weight) + beta * bias */
typedef struct Candidate {
    Value *x, *bias; /* `bias` is NULL where beta is 0 */
    Matrix weight;
    Dtype dtype; /* in which the quantized MatMul will run */
    int x_rank;
    bool transposes_x;
    float alpha, beta;
} Candidate;

/* A weight that has been quantized, and the initializers that hold it. */
typedef struct Stored {
    Matrix original;
    Quantized *quantized;
    Value *values[FAMILY_SIZE]; /* by CODES, SCALES and so on */
    struct Stored *next;        /* of the same source, which some MatMul reads another way */
} Stored;

typedef struct Quantizer {
    Rewriter *rw;
    int64_t block_size;
    VEC(Stored *) stored;
    Map by_source;           /* the first Stored of a source, by that value's id */
    Map explained;           /* the ids of the weights that --explain names so far */
    Dtype unsupported_dtype; /* of activations for which the target cannot run the format */
    bool has_wanted_format;  /* some MatMul has the format, by now or from the start */
    bool has_other_format;
} Quantizer;

/* exclude.c: whether --quantize-exclude names an operand that has a constant_source(), or any
 * value that it is made from. */
bool is_weight_excluded(const Rewriter *rw, const Value *operand);

/* candidates.c: whether rw->root is to be quantized. If it has a weight that is not, says why. */
bool find_candidate(Quantizer *quantizer, Candidate *candidate);

/* existing.c: whether a weight of rw->root is quantized already. If so, counts it as done, or
 * declines and warns that its format is another. */
bool note_if_quantized(Quantizer *quantizer, const WeightView *weight);

/* emit.c: replaces rw->root. */
MUST_CHECK bool emit_candidate(Quantizer *quantizer, const Candidate *candidate);

/* lookups.c: makes the lookups of a tied embedding read the quantized weight too. */
MUST_CHECK bool share_with_lookups(Quantizer *quantizer);

/* Warns if the target has the operator but not this form of it, which then runs much more slowly.
 */
void warn_if_lowered(Rewriter *rw, Needs needs);
/* Fails, listing the options under which the format would run. */
MUST_CHECK bool refuse_format(Rewriter *rw, Dtype dtype);

/* report.c */
/* Declines rw->root. */
void leave_weight(Quantizer *quantizer, const Value *weight, const char *reason);
/* Records that a decline or a remark names this weight. */
void note_explained(Quantizer *quantizer, const Value *weight);
/* Remarks on every large float matrix that nothing has named. */
void name_float_matrices(Quantizer *quantizer);
