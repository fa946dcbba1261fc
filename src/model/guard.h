/* The guard is the part of a fused model that holds each call against the model's assumptions. It
 * ends in checks: nodes that fail, or give NaN, if their second operand says so. */
#pragma once

#include "ir/ir.h"

/* A check's name is this, the id of an assumption, ": " and a sentence. ONNX Runtime quotes the
 * name of a node that fails, so the name is the error message. */
#define GUARD_PREFIX "broken assumption "

bool is_guard_check(const Node *node);

/* By node id, whether a node of the main graph is a check, or serves nothing but checks. */
const bool *find_guard_nodes(const Model *model, Arena *arena);
