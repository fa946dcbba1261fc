/* A model's twin computes the same function with as little rounding as can be: in f32, on the CPU,
 * with its quantized weights as floats. Two twins that are given the same rounded weights differ
 * only where their graphs do. */
#pragma once

#include "rounding/match.h"
#include "runtime/session.h"
#include "target/table.h"
#include "weights/tiles.h"

typedef struct TwinRecipe {
    Target cpu;              /* in the release that will run the twin */
    StoredMatrices matrices; /* the model's own */
    /* If set, what those became in the other model. The twin takes its quantized values. */
    const WeightMatches *matches;
    Dtype precision; /* that all other weights are rounded to; F32 leaves them */
    Workers workers;
} TwinRecipe;

/* Changes the model into its twin. Sets *is_changed, unless the model is that already. */
MUST_CHECK bool make_twin(Model *model, const TwinRecipe *recipe, bool *is_changed, Error *err);

/* A model from its file, with local functions inlined so that all its weights show. With
 * `is_tidied`, clean-up has run too. */
Model *open_subject(const char *file, bool is_tidied, Error *err);
/* The twin of that, with its own weights. */
Model *open_own_twin(const char *file, bool is_tidied, Target cpu, Workers workers, Error *err);

/* The CPU, in the release that is loaded. */
Target cpu_of(const Runtime *runtime, const Table *table);
