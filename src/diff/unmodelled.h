/* Compares tensors by content, and the parts of two models that the IR does not model: those are
 * carried along as the protobuf messages that they were read from. */
#pragma once

#include "ir/ir.h"
#include "weights/tiles.h"

typedef struct ModelPair {
    const Model *a, *b;
    const Workers *workers;
    Error *err;
    bool failed; /* a read failed, so the answers mean nothing */
} ModelPair;

/* By content, strings included. */
bool same_tensors(ModelPair *models, const Tensor *a, const Tensor *b);
/* tensor_fingerprint() and tensor_digest(), with a failure noted in the pair. */
uint64_t fingerprint_of(ModelPair *models, const Tensor *tensor);
uint64_t digest_of(ModelPair *models, const Tensor *tensor);
/* Two `origin` messages of one kind. Their tensors are compared by content. */
bool same_messages(ModelPair *models, const void *a, const void *b);
bool same_sparse_initializers(ModelPair *models, const Graph *a, const Graph *b);

/* "key: value" for the producer, the model's domain and version, and its metadata. */
Strings model_labels(const Model *model, Arena *arena);
