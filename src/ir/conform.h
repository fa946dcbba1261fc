/* Holds a node against a schema. Each failure completes a sentence about the node, and starts with
 * "it" or "its". */
#pragma once

#include "base/error.h"
#include "ir/ir.h"

/* Whether the attribute only spells out the schema's default. */
bool is_default(const Schema *schema, const Attr *attr);

/* Whether its attributes, and the operands that it has and omits, are allowed. */
bool has_form(const Schema *schema, const Node *node, Error *why);

/* The element type that each of a schema's variables stands for; NO_DTYPE where nothing says. */
typedef struct Binding {
    Dtype types[MOST_TYPE_VARIABLES];
} Binding;

/* Whether the types of its inputs and outputs are allowed, as far as they are known. */
bool has_types(const Schema *schema, const Node *node, Binding *binding, Error *why);

/* Both of the above. */
bool conforms(const Schema *schema, const Node *node, Binding *binding, Error *why);
