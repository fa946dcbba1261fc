/* Turns a rotation's factors into tables by position, from the graph's own angles. */
#pragma once

#include "attention/qkv_source.h"

/* Positions from slots count padding; those from the mask do not. */
typedef enum PositionOrigin { FROM_SLOTS, FROM_MASK, FROM_POSITIONS } PositionOrigin;

typedef struct RopeTables {
    const Tensor *cos, *sin;        /* [positions, pairs] */
    Value *stored_cos, *stored_sin; /* set if the graph has exactly these tables already */
    PositionOrigin origin;
} RopeTables;

/* Remembers its tables, so that layers with the same angles get the same ones. */
typedef struct RopeTableMaker {
    const Decoder *decoder;
    Arena *arena; /* the model's: computed tables are made when they are written */
    int64_t length;
    Map known;
} RopeTableMaker;

/* NULL unless the angles depend on the position alone, and grow evenly with it. Then the product
 * of a query and a key depends only on their distance, and positions may be renumbered. */
const RopeTables *make_rope_tables(RopeTableMaker *maker, const Rope *rope, Dtype dtype,
                                   Error *why);
