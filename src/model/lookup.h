/* Embedding lookups, and embeddings that are tied to a MatMul's weight, as the token embedding
 * often is to the lm_head's. */
#pragma once

#include "model/matrix.h"
#include "weights/tiles.h"

/* A Gather, a GatherBlockQuantized, our QuantizedGather, or the nodes of fp4_lookup.h. Its table
 * need not be a constant. */
typedef struct Lookup {
    WeightView table;
    Value *indices, *rows;
    int axis; /* of the table; -1 if it is not known */
} Lookup;

bool lookup_at(const Node *node, Lookup *lookup);
/* The same, but only for one that takes whole rows, as an embedding does. */
bool embedding_lookup_at(const Node *node, Lookup *lookup);

/* For an embedding lookup in a constant matrix of floats. */
bool read_float_table(const Node *node, Lookup *lookup, Matrix *table);

typedef struct FloatTable {
    Lookup lookup;
    Matrix matrix;
} FloatTable;
typedef VEC(FloatTable) FloatTables;

/* All such lookups, in the order of the nodes. */
FloatTables find_float_tables(const Model *model, Arena *arena);

/* Whether nothing but embedding lookups reads a value, directly or through nodes that prepare it.
 */
bool is_only_looked_up(const Value *table);

/* An embedding is tied to a weight if its table has the values of the weight as [N, K], whether
 * the exporter stored them once or made a transposed copy. Both functions may read the tensors. */

/* Here the table may also be of another float type, if it gives the weight when cast. */
MUST_CHECK bool check_tied(const Matrix *table, const Matrix *weight, const Workers *workers,
                           bool *is_tied, Error *err);
/* The table, visible from `graph`, that has the same type and bits as `weight`; else NULL. */
MUST_CHECK bool find_tied_table(const Graph *graph, const Tensor *weight, const Workers *workers,
                                Value **table, Error *err);
