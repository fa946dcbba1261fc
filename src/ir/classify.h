/* Decides what passes may make of a node that was read from a file.
 *
 * Every rule, shape rule and lowering finds its nodes by `op`. So this is the one place that keeps
 * them all from a node with an attribute, an input or a version that they were not written for: it
 * becomes OP_UNKNOWN, and `opacity` says why. */
#pragma once

#include "ir/ir.h"

/* For a node whose operands and attributes are complete. Also gives a Constant its tensor. */
void classify_node(Node *node);

/* The version of a node's domain that the model imports. */
int64_t opset_for(const Node *node);
/* Brings node->schema up to date with the model's opset. */
void refresh_schema(Node *node);
