/* Symbolic shapes. They come from the graph's inputs and operators alone: value_info is often
 * stale, and the same name is often given to sizes that differ. Every size that cannot be derived
 * gets a symbol of its own, so equalities still carry from there on. infer_shapes() of decoder.h
 * runs these steps on a whole model. */
#pragma once

#include "ir/ir.h"

/* Gives every graph input its declared type, with a new symbol for each dynamic axis. The caller
 * may then equate some of them with set_input_dim(). */
void type_inputs(Model *model);
void set_input_dim(Value *input, int axis, Dim dim);
Dim new_symbol(Model *model, SizeRole role, Value *input, int axis);

/* Types all other values. For `optimistic`, see shapes/rules.h. */
void infer_model(Model *model, bool optimistic);
void infer_node(Node *node, bool optimistic);
void infer_constant(Value *value);

static inline Dim last_dim(const Value *value)
{
    return value->type.rank > 0 ? value->type.dims[value->type.rank - 1] : dim_unknown();
}

bool has_shape(const Value *value, int rank, const Dim *dims);
bool same_shape(const Value *a, const Value *b);
Dim element_count(const Value *value);
