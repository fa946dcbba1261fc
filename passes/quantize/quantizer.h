/* What the steps of --quantize share. quantize.c runs them. */
#pragma once

#include "engine/build.h"
#include "model/matrix.h"
#include "quant/quantize.h"
#include "survey/weight_roles.h"

/* A float MatMul, Gemm or FusedMatMul that can be quantized:
 *
 *     alpha * x @ transpose(weight) + beta * bias */
typedef struct Candidate {
    Value *x, *bias; /* `bias` is NULL where beta is 0 */
    Matrix weight;
    Encoding encoding;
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
    WeightRoles roles;
    VEC(Stored *) stored;
    Map by_source;           /* the first Stored of a source, by that value's id */
    Map explained;           /* the ids of the weights that --explain names so far */
    Dtype unsupported_dtype; /* of activations for which the target cannot run the format */
    bool has_wanted_format;  /* some MatMul has the format, by now or from the start */
    bool has_other_format;
    bool has_excluded;
} Quantizer;

static inline bool may_round_activations(const Settings *settings)
{
    return settings->accuracy_level == BEST_ACCURACY_LEVEL ||
           settings->accuracy_level == INT8_ACTIVATIONS;
}

/* assign.c: what was assigned to an operand or to any value that it is made from, or NULL. */
const Assignment *assignment_for(const Rewriter *rw, const Value *operand);
/* That, or else the encoding of --quantize. */
Encoding encoding_for(const Rewriter *rw, const Value *operand);

/* candidates.c: whether rw->root is to be quantized. If it has a weight that is not, says why. */
bool find_candidate(Quantizer *quantizer, Candidate *candidate);

/* existing.c: whether a weight of rw->root is quantized already. If so, counts it as done, or
 * declines and warns that its format is another. */
bool note_if_quantized(Quantizer *quantizer, const WeightView *weight);

/* emit.c: the quantized form of the weight of rw->root. Readers that take one weight the same way
 * share it. NULL on failure. */
Stored *store_quantized(Quantizer *quantizer, const Matrix *weight, Encoding encoding, Dtype dtype);
/* Replaces rw->root. */
MUST_CHECK bool emit_candidate(Quantizer *quantizer, const Candidate *candidate);

/* lookups.c: for tables that are tied to a quantized weight, or were assigned a format. */
MUST_CHECK bool quantize_lookups(Quantizer *quantizer);
/* Why a table cannot be looked up in that encoding, or NULL. */
const char *obstacle_to_lookup(const Rewriter *rw, const Matrix *table, Encoding encoding,
                               Dtype dtype);

/* Warns if the target has the operator but not this form of it, which then runs much more slowly.
 */
void warn_if_lowered(Rewriter *rw, Needs needs);
/* Fails, listing the options under which the format would run. */
MUST_CHECK bool refuse_format(Rewriter *rw, const Format *format, Dtype dtype);
/* Tells of faster kernels that the user must turn on, if they can take the weight. */
void advise_on_kernels(Rewriter *rw, const Quantized *quantized);

/* report.c */
/* Declines rw->root. */
void leave_weight(Quantizer *quantizer, const Value *weight, const char *reason);
/* Records that a decline or a remark names this weight. */
void note_explained(Quantizer *quantizer, const Value *weight);
/* Remarks on every large float matrix that nothing has named. */
void name_float_matrices(Quantizer *quantizer);
