/* Weights as exporters leave them: in parts that a Concat joins, and behind nodes that cast,
 * transpose or reshape them. */
#pragma once

#include "ir/ir.h"

/* The content of a constant, or of an axis-0 Concat of constants; else NULL. */
const Tensor *weight_of(const Value *value);

/* Whether one node reads a weight, and nothing else reads its parts. */
bool is_read_once(const Value *weight);

/* Whether a node only casts, transposes or reshapes its first input. False for NULL. */
bool is_weight_preparation(const Node *node);
/* Where a chain of such nodes begins. */
Value *unprepared(Value *value);

/* The initializer, the Constant or the Concat of such that an operand is prepared from; else NULL.
 * The caller may be able to override it. */
Value *constant_source(Value *operand);

/* The name that a weight had in the file, before any pass derived it anew. */
const char *original_name(const Value *weight);
/* The same for one matrix of a stack. It is "stack[3]" unless the file had it apart. */
const char *expert_name(const Value *stack, int64_t index);

/* False unless the type's rank is known and every size is a number. */
bool read_fixed_shape(const Type *type, int64_t dims[MAX_RANK]);
