/* How far two models may differ by rounding alone. */
#pragma once

#include "ir/ir.h"
#include "verify/verify.h"

/* Where a model rounds as it runs. */
typedef struct Arithmetic {
    Dtype coarsest_float;
    bool rounds_activations; /* to 8 bits */
    /* It has quantizers, of which the runtime's optimizer may make nodes that do. */
    bool may_round_activations;
    bool has_static_quantizers; /* of activations; where both models have them, they round alike */
    bool makes_choices;         /* such as of experts, which the least difference can tip */
} Arithmetic;

Arithmetic arithmetic_of(const Model *model);
/* How the two may differ by rounding. Only choices that the first makes count. */
Arithmetic combined_arithmetic(Arithmetic first, Arithmetic second);

typedef enum Setting {
    AS_TWINS, /* in f32, so that only constants show the types that they had */
    AS_WRITTEN,
    OPTIMIZED,
    ON_A_DEVICE,
} Setting;

/* Sets the trial's tolerance, its reason, and the quantile that it applies to. */
void derive_tolerance(Arithmetic arithmetic, Setting setting, Trial *trial, Arena *arena);

/* Some models magnify every rounding error. To measure that, the first model runs with noise of
 * this relative size on its weights, which stands for the trial's rounding. */
double noise_for(Arithmetic arithmetic, Setting setting);
/* Raises the tolerance to suit how far that noise moved the model's results. False if it does
 * already. */
bool widen_tolerance(double movement, Setting setting, bool is_strictest, Trial *trial,
                     Arena *arena);
