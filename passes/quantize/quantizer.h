/* What the steps of --quantize share. quantize.c runs them. */
#pragma once

#include "calibration/calibration.h"
#include "engine/build.h"
#include "engine/encodings.h"
#include "model/calibrated.h"
#include "model/matrix.h"
#include "quant/quantize.h"
#include "survey/weight_roles.h"

/* One stack of a MoE, or a float MatMul, Gemm or FusedMatMul, that can be quantized:
 *
 *     alpha * x @ transpose(weight) + beta * bias */
typedef struct Candidate {
    Node *node;
    Matrix weight;
    Encoding encoding;
    Dtype dtype; /* in which the quantized MatMul will run */
    int x_rank;
    bool transposes_x;
    float alpha, beta; /* beta is 0 if there is no bias */

    int64_t experts; /* whose rows the weight has one under the other, or 0 */
    bool is_stack;   /* of a MoE */

    /* With --calibrate. */
    bool is_tied;
    const Moments *moments;  /* or NULL */
    bool has_expert_moments; /* instead: one or more of its experts have their own */
    ChannelScales input_scales, output_scales;
} Candidate;
typedef VEC(Candidate) Candidates;

/* A weight that has been quantized, and the initializers that hold it. */
typedef struct Stored {
    Matrix original;
    Quantized *quantized;
    Value *values[FAMILY_SIZE]; /* by CODES, SCALES and so on */
    bool is_stack;              /* in the shapes of QMoE */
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

/* dtypes.c: the type that a quantized MatMul runs in, and that of its scales. */
Dtype matmul_dtype(const Settings *settings, const Format *format, Dtype dtype);
Dtype scale_dtype_for(const Format *format, Dtype dtype);

/* candidates.c: whether rw->root is to be quantized. If it has a weight that is not, says why. */
bool find_candidate(Quantizer *quantizer, Candidate *candidate);

/* experts.c: adds fc1 and fc2 of rw->root, if that is a MoE which is to become a QMoE. */
bool find_expert_candidates(Quantizer *quantizer, Candidates *candidates);
/* A quantized weight in the shapes that the candidate's operator takes. */
const Family *stored_form(Arena *arena, const Candidate *candidate, const Quantized *quantized);
/* Replaces rw->root. */
MUST_CHECK bool emit_quantized_experts(Quantizer *quantizer, const Candidate stacks[2]);

/* budget.c: assigns an encoding to each weight that has none. */
MUST_CHECK bool fit_to_size(Rewriter *rw);

/* calibrated.c */
const WeightStatistics *statistics_for(const Rewriter *rw, const Value *source);
MUST_CHECK bool prepare_calibration(Rewriter *rw, Candidates candidates);
/* The candidate's weight, with its channels scaled. */
const Tensor *weight_to_round(Rewriter *rw, const Candidate *candidate);
/* Does nothing without moments, which leaves the weight to be rounded plainly as it is written. */
MUST_CHECK bool round_by_statistics(Rewriter *rw, const Candidate *candidate, Quantized *quantized);

/* scaling.c: sets the candidates' scales, and makes up for them in the graph. */
MUST_CHECK bool scale_channels(Rewriter *rw, Candidates candidates);

/* existing.c: whether a weight of rw->root is quantized already. If so, counts it as done, or
 * declines and warns that its format is another. */
bool note_if_quantized(Quantizer *quantizer, const WeightView *weight);

/* emit.c: the quantized form of the weight of rw->root. Readers that take one weight the same way
 * share it. NULL on failure. */
Stored *store_quantized(Quantizer *quantizer, const Candidate *candidate);
/* Replaces rw->root. */
MUST_CHECK bool emit_candidate(Quantizer *quantizer, const Candidate *candidate);

/* lookups.c: for tables that are tied to a quantized weight, or were assigned a format. */
MUST_CHECK bool quantize_lookups(Quantizer *quantizer);
/* Whether a lookup must do without the zero points of a row of so many blocks. */
bool needs_offsets(Encoding encoding, int64_t blocks);
/* Why a table cannot be looked up in that encoding, or NULL. */
const char *obstacle_to_lookup(const Rewriter *rw, const Matrix *table, Encoding encoding,
                               Dtype dtype);

/* Warns if the target has the operator but not this form of it, which then runs much more slowly.
 */
void warn_if_lowered(Rewriter *rw, Needs needs);
/* Fails, listing the options under which the format would run. */
MUST_CHECK bool refuse_format(Rewriter *rw, const Format *format, Dtype dtype);

/* report.c */
/* Declines rw->root. */
void leave_weight(Quantizer *quantizer, const Value *weight, const char *reason);
/* Records that a decline or a remark names this weight. */
void note_explained(Quantizer *quantizer, const Value *weight);
/* Remarks on every large float matrix that nothing has named. */
void name_float_matrices(Quantizer *quantizer);
void warn_of_idle_rules(const Quantizer *quantizer);
