/* What a model asks of a provider, beyond the plain operators that all have. */
#pragma once

#include "ir/ir.h"
#include "target/table.h"

typedef struct Needs {
    Dtype dtype;
    int count;
    Capability capabilities[8];
} Needs;

/* The node must be typed. */
Needs node_needs(const Node *node);

/* The oldest runtime that loads the model, as far as the table and its opset tell. */
Version minimum_version(const Model *model, const Provider *provider);
