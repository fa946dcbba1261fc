/* Keys for hash tables: bytes that are the same only for things that mean the same. */
#pragma once

#include "base/buffer.h"
#include "ir/ir.h"

/* By content if it is small and in memory, else by identity. */
void append_tensor_key(Buffer *key, const Tensor *tensor);
/* A node's operator, attributes and numbers of inputs and outputs. */
void append_operator_key(Buffer *key, const Node *node);
/* The type must track its elements. */
void append_elements_key(Buffer *key, const Type *type);
/* Which of its operands a node has, and their element types. */
void append_types_key(Buffer *key, const Node *node);
