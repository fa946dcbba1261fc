/* Makes nodes, in the form that the model's opset wants. They go before rw->root, and come typed.
 * Within a pass, asking twice for the same node or small constant gives the same value. */
#pragma once

#include "engine/rewriter.h"
#include "shapes/call.h"

#include <string.h>

#define LIST_OF(List, Item, ...)                                                                   \
    ((List){.at = (Item[]){__VA_ARGS__}, .count = sizeof((Item[]){__VA_ARGS__}) / sizeof(Item)})
typedef VEC(int64_t) Int64s;
typedef VEC(Dim) Dims;

#define IN(...) LIST_OF(Values, Value *, __VA_ARGS__)
#define INTS(...) LIST_OF(Int64s, int64_t, __VA_ARGS__)
#define DIMS(...) LIST_OF(Dims, Dim, __VA_ARGS__)
#define ATTRS(...) LIST_OF(Attrs, Attr, __VA_ARGS__)
#define NO_ATTRS ((Attrs){0})

/* The attributes in ATTRS(), such as INT(axis, 1). */
/* clang-format off */
#define INT(key, value) {.name = #key, .kind = ATTR_INT, .i = (value)}
#define FLOAT(key, value) {.name = #key, .kind = ATTR_FLOAT, .f = (float)(value)}
#define TEXT(key, value) {.name = #key, .kind = ATTR_STRING, .count = strlen(value), .s = (value)}
#define LIST(key, list) {.name = #key, .kind = ATTR_INTS, .count = (list).count, .ints = (list).at}
/* clang-format on */

/* Omitted inputs are NULL. */
Value *emit(Rewriter *rw, Op op, Values inputs, Attrs attrs);
/* For an operator without attributes. */
#define APPLY(op, ...) emit(rw, OP_##op, IN(__VA_ARGS__), NO_ATTRS)
#define FIRST_OUTPUTS(count) ((1U << (count)) - 1)
/* `outputs` has a bit for each output that is wanted. The node is always a new one. */
Node *emit_node(Rewriter *rw, Op op, Values inputs, Attrs attrs, unsigned outputs);

/* An earlier node or small constant of this pass that gives the same; else the argument itself,
 * which is then remembered. */
Node *shared_node(Rewriter *rw, Node *node);
Value *shared_constant(Rewriter *rw, Value *constant);
/* For a pass that has erased initializers, which must not be handed out again. */
void forget_shared(Rewriter *rw);

/* A new initializer. */
Value *emit_weight(Rewriter *rw, const char *name, const Tensor *tensor);
/* One that is derived from `old`. It goes in the same graph, so that all readers of `old` can share
 * it. */
Value *emit_weight_beside(const Value *old, const char *name, const Tensor *tensor);
/* The same for one matrix of a stack. */
Value *emit_slice_of_stack(const Value *stack, int64_t index, const Tensor *tensor);
/* A constant's bytes as a matrix of another type and shape; NULL if it does not have that size. */
Value *emit_matrix_view(Rewriter *rw, Value *constant, Dtype dtype, int64_t rows, int64_t columns);
Value *emit_ints(Rewriter *rw, Int64s list);
Value *emit_scalar(Rewriter *rw, Dtype dtype, double number);
/* A vector of floats that are all the same. */
Value *emit_filled(Rewriter *rw, Dtype dtype, int64_t count, double number);

/* These do nothing where nothing needs doing. */
Value *emit_cast(Rewriter *rw, Value *x, Dtype dtype);
Value *emit_times(Rewriter *rw, Value *x, double factor);
Value *emit_transpose(Rewriter *rw, Value *x, Int64s perm);
Value *emit_slice(Rewriter *rw, Value *x, int axis, int64_t start, int64_t end);
/* Each size must be a number, -1, or one that comes from the graph's inputs. */
Value *emit_reshape(Rewriter *rw, Value *x, Dims dims);

/* An operator whose axes (or split sizes) moved from an attribute to input 1. */
Value *emit_on_axes(Rewriter *rw, Op op, Value *x, Int64s axes, Attrs attrs);
Node *emit_split(Rewriter *rw, Value *x, int axis, Int64s sizes);
/* Along the first axis, by `count` sizes that are computed. Needs opset 13. */
Node *emit_split_by(Rewriter *rw, Value *x, Value *sizes, int count);

/* The size of one axis of any value, as an int64 scalar. */
Value *emit_size_of(Rewriter *rw, Value *x, int axis);
/* Sizes that come from the graph's inputs, as an int64 vector or scalar. Needs opset 7. */
Value *emit_sizes(Rewriter *rw, Dims dims);
Value *emit_size(Rewriter *rw, Dim dim);
/* One boolean, as an int64 vector of 0 or 1. */
Value *emit_flag_as_size(Rewriter *rw, Value *flag);
