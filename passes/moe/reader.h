/* What the readers of the spellings share. All go backwards from a result. */
#pragma once

#include "model/casts.h"
#include "passes/moe/mixture.h"
#include "shapes/infer.h"

/* ---- experts.c ---- */

typedef struct Reader Reader;
/* Whether `y` comes from one linear layer of the experts. Returns that layer's input, or NULL. */
typedef Value *ReadLinear(Reader *reader, Value *y, Stack *stack);

struct Reader {
    Rewriter *rw;
    ReadLinear *read_linear;
    Experts experts;
    Value *hidden; /* the input of fc2, once that has been found */

    /* Where rows go to experts: see engine/dispatch.h. */
    Value *ids;       /* each row's expert */
    const Node *sort; /* the TopK that has put the rows in the order of their experts, or NULL */
};

/* Whether `y` comes from the experts, or from one of them. Returns their input, or NULL. */
Value *read_experts(Reader *reader, Value *y);
/* For experts that read_experts() failed on, once their fc2 was found. Always false. */
bool decline_activation(const Reader *reader);

/* A MatMul or Gemm with a constant matrix, as a stack of one. */
ReadLinear read_plain_linear;
void note_product(Reader *reader, Node *product, Value *weight);
/* One under the other. False if they differ in form. */
bool join_stacks(Rewriter *rw, const Stack *each, size_t count, Stack *joined);

/* ---- gathered.c and grouped.c ---- */

/* These take no bias, and no Reshape of the result. */
ReadLinear read_gathered_product, read_grouped_product;
/* The constant of which `value` has each row's expert's slice, or NULL. */
const Tensor *read_lookup(Reader *reader, const Value *value, int rank, Value **source);
/* The TopK whose indices sort a vector in full, if `indices` are those; else NULL. */
const Node *sort_behind(Value *indices);

/* ---- summed.c and looped.c ---- */

/* One expert's part of the sum. */
typedef struct Summand {
    int64_t expert;
    Value *y; /* the expert's result */
    Value *choices, *shares;
    Op squash;
    const Node *selection; /* the NonZero that finds its tokens; NULL if it gets all */
} Summand;

/* For a scatter of one expert's weighted results to its tokens. Sets *base to what it is added to.
 */
bool read_looped_summand(const Node *scatter, Summand *summand, Value **base);
/* The tokens from which a summand's selection takes `rows`, or NULL. */
Value *selected_from(const Summand *summand, Value *rows);

/* ---- indexing.c ---- */

/* Skips an Expand. */
Value *unexpanded(Value *value);
/* Whether all elements are one constant. */
bool fill_of(Value *value, double *fill);
bool is_filled_with(Value *value, double fill);
/* The value of which `value` is one slice along `axis`, or NULL. A negative axis counts back. */
Value *sliced_from(Value *value, int axis, int64_t *index);
/* The value of which `value` takes whole slices along the first axis, or NULL. */
Value *gathered_from(const Value *value, Value **indices);

/* If `value` is an elementwise function of one other value, that value. Else itself. */
Value *argument_of(Value *value);
/* Whether that function is floor(i / divisor) for each i. */
bool divides_by(Value *value, int64_t divisor, Int64s arguments);

/* The TopK along a last axis of fixed size that gives these indices, or NULL. */
const Node *top_k_behind(const Value *choices);
bool is_index_below(Value *indices, int64_t limit);
/* For [n, E] with each token's shares in its experts' places, and zeros elsewhere. */
bool read_dense_shares(Value *dense, Value **choices, Value **shares, Op *squash);
