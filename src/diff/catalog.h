/* Weights of one model, as they are and transposed, to be found by their content. */
#pragma once

#include "diff/align.h"

typedef struct Catalog Catalog;

/* `is_kept`, by value id, says which weights are accounted for. Flags may be set later, but not
 * cleared. Of several weights that would do, the first that is not accounted for is found. */
Catalog *catalog_of(Alignment *alignment, Values weights, const bool *is_kept);

/* The weight that a tensor is, or is the transpose of; or NULL. */
Value *find_whole(Catalog *catalog, const Tensor *tensor);

/* The weights that a tensor, or else its transpose, is a stack of; none if neither is. */
Values find_parts(Catalog *catalog, const Tensor *tensor, bool *is_transposed);
