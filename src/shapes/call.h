/* Reads the parameters of an operator that is applied to operands of known types: a node of the
 * graph, or a step of the evaluator. These functions hide where an opset keeps each parameter: a
 * Squeeze's axes, say, are an attribute before opset 13 and an operand from then on. */
#pragma once

#include "ir/ir.h"

/* The longest vector whose elements a Type tracks. */
enum { MAX_TRACKED = 64 };

/* Positions of operands. */
enum { SLICE_STARTS = 1, SLICE_ENDS, SLICE_AXES, SLICE_STEPS };
enum { PAD_PADS = 1, PAD_VALUE, PAD_AXES };
enum { ONE_HOT_DEPTH = 1, ONE_HOT_VALUES };
enum { RANGE_START, RANGE_LIMIT, RANGE_DELTA };

typedef struct Call {
    const Node *node;
    const Type *const *types; /* of the operands; NULL to take those of the node's inputs */
} Call;

typedef struct Ints {
    int count;
    int64_t at[MAX_TRACKED];
} Ints;

/* NULL if omitted. */
const Type *operand(Call call, int index);
/* How many elements a type tracks, or -1. */
int tracked_count(const Type *type);

/* A set of axes is an unsigned, with a bit for each. */
static inline unsigned axis_bit(int64_t axis)
{
    return 1U << axis;
}

static inline bool has_axis(unsigned axes, int64_t axis)
{
    return (axes & axis_bit(axis)) != 0;
}

/* Wraps a negative axis. False if it is out of range. */
bool wrap_axis(int64_t *axis, int rank);
/* The `axis` attribute, wrapped by the rank of operand 0; -1 if that is not possible. */
int axis_of(Call call, int64_t fallback);

/* A list that is the attribute `name` in old opsets and operand `index` in new ones. It is empty
 * if absent. False if it is not constant. */
bool int_list_of(Call call, const char *name, int index, Ints *list);
/* The same for "axes", as a set. False too if one is repeated, or out of range for `rank`. */
bool axes_of(Call call, int index, int rank, unsigned *axes);
/* The axes that a Reduce operator removes. */
bool reduced_axes(Call call, unsigned *axes);
/* A Transpose's permutation; by default it reverses all axes. */
bool perm_of(Call call, int64_t perm[MAX_RANK]);
/* The range of axes that a Shape reads, by its `start` and `end`; empty if the rank is unknown. */
void shape_op_axes(Call call, int *first, int *count);
bool shape_op_reads(Call call, int axis);

typedef struct Slicing {
    unsigned axes; /* those that the node names */
    Dim start[MAX_RANK], count[MAX_RANK];
    int64_t step[MAX_RANK];
} Slicing;

/* What a Slice takes on every axis. */
bool slicing_of(Call call, Slicing *slicing);

/* The one element of a constant; false for any other value, and for NULL. */
bool scalar_of(const Value *value, double *scalar);
bool scalar_is(const Value *value, double number);

/* Whether a Slice is x[-count:] or x[:count] along `axis` alone, for a count that may be symbolic.
 * slicing_of() cannot tell the first, which takes everything if the count is 0. */
bool slices_tail(Call call, int axis, Dim *count);
bool slices_head(Call call, int axis, Dim *count);

/* What a Mul multiplies `factor` by; NULL if the node is no such Mul. */
Value *other_factor(const Node *mul, const Value *factor);

/* False for NULL. */
bool is_silu(const Node *node);
