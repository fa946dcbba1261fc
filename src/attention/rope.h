/* Makes the cos_cache and sin_cache of GroupQueryAttention from whatever the graph multiplies its
 * queries and keys by. */
#pragma once

#include "attention/program.h"
#include "attention/qkv_source.h"

typedef struct RopeTables {
    const Tensor *cos, *sin;        /* [positions, pairs] */
    Value *stored_cos, *stored_sin; /* set if the graph has exactly these tables already */
    PositionOrigin origin;
} RopeTables;

/* Remembers its tables, so that layers with the same RoPE get the same ones. */
typedef struct RopeTableMaker {
    const Decoder *decoder;
    Arena *arena;    /* the model's: computed tables are made when they are written */
    int64_t length;  /* in positions, unless a table of the graph sets it */
    bool is_counted; /* as in RopeFactor, for the next tables */
    Map known;
} RopeTableMaker;

/* NULL unless the cosines and sines depend on the position alone, and are a relative encoding. Then
 * a score depends only on the distance between its query and its key, so positions may be
 * renumbered. */
const RopeTables *make_rope_tables(RopeTableMaker *maker, const Rope *rope, Dtype dtype,
                                   Error *why);
