/* What a model asks of a provider, beyond the plain operators that all have. */
#pragma once

#include "ir/ir.h"
#include "target/table.h"
#include "weights/format.h"

typedef struct Needs {
    Dtype dtype;
    int count;
    Capability capabilities[8];
} Needs;

/* The node must be typed. */
Needs node_needs(const Node *node);

/* The runtime's own operator for weights of a format. */
Capability capability_for(const Format *format);

/* Whether the model loads only with librewrite_ops.so. */
bool uses_own_operators(const Model *model);

typedef struct Support {
    Version since;        /* the oldest runtime that has all that the provider ever has of it */
    const Node *obstacle; /* the first node that the provider cannot run, or NULL */
    Capability lacking;
    Dtype dtype;
    bool has_large_tensor;
} Support;

Support support_for(const Model *model, const Provider *provider);
/* "lacks MatMulNBits for f16", or NULL if the provider can run the model. */
const char *why_unsupported(Arena *arena, const Provider *provider, Support support);
