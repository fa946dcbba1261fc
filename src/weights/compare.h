/* Tensors compared by content, whatever their recipes. */
#pragma once

#include "weights/tiles.h"

/* A hash of the type, the shape and a few elements. Equal tensors have equal fingerprints. */
MUST_CHECK bool tensor_fingerprint(const Tensor *tensor, uint64_t *fingerprint, Error *err);

/* A hash of all elements. */
MUST_CHECK bool tensor_digest(const Tensor *tensor, uint64_t *digest, Error *err);

/* Whether the two have the same type, shape and bits. Stops at the first difference. */
MUST_CHECK bool tensors_equal(const Tensor *a, const Tensor *b, const Workers *workers, bool *equal,
                              Error *err);
