/* What the steps of --quantize share. */
#pragma once

#include "engine/build.h"
#include "passes/quantize/matrix.h"

/* A quantized weight in the graph. */
typedef struct Stored {
    const Value *source; /* in float */
    Quantized *quantized;
    Value *values[FAMILY_SIZE];
    struct Stored *next; /* of the same source, which some product reads another way */
} Stored;

typedef struct Quantizer {
    Rewriter *rw;
    int64_t block;
    VEC(Stored *) stored;
    Map by_source;     /* a Stored for a value's id */
    Map explained;     /* the ids of the weights that --explain names so far */
    Dtype unsupported; /* a type of projection that the target cannot run in this format */
    bool has_other_format;
} Quantizer;

/* existing.c: if rw->root is a product with a quantized weight, counts it as done, or declines and
 * warns that its format is another. */
bool note_quantized_matmul(Quantizer *quantizer);

/* lookups.c: makes the lookups of a table that a product shares read its codes too. */
MUST_CHECK bool share_with_lookups(Quantizer *quantizer);

/* report.c */
/* Declines rw->root. */
void leave_weight(Quantizer *quantizer, const Value *weight, const char *reason);
/* Records that a decline or a remark names this weight. */
void note_explained(Quantizer *quantizer, const Value *weight);
/* Remarks on every large float matrix that nothing has named. */
void name_float_matrices(Quantizer *quantizer);
/* Warns if the target has the operator but not this form of it, which then runs much more slowly.
 */
void warn_if_lowered(Rewriter *rw, Needs needs);
/* Fails, listing the options under which the format would run. */
MUST_CHECK bool refuse_format(Rewriter *rw, Dtype dtype);
/* Whether the runtime has an operator for the format, or one to lower it to. */
bool runs_format(const Target *target, const Format *format, Dtype dtype);
