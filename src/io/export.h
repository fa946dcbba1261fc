/* From a model to a packed skeleton; see io/wire.h. */
#pragma once

#include "io/wire.h"
#include "ir/ir.h"

/* What a stub stands for. */
typedef struct Stub {
    const Tensor *tensor;
    const char *initializer; /* its name, if it is one */
} Stub;

typedef struct Skeleton {
    Buffer bytes;
    VEC(Stub) stubs; /* some may not occur in the bytes */
} Skeleton;

/* The caller frees the bytes. */
Skeleton export_model(const Model *model, Arena *arena);
