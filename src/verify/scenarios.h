/* What two models are compared on. */
#pragma once

#include "verify/trial.h"

typedef struct Scenario {
    const char *name;
    const char *skipped;       /* the assumption that it lies outside of, or NULL */
    Conversation conversation; /* if it has rows */
    int64_t batch, length;     /* otherwise */
} Scenario;
typedef VEC(Scenario) Scenarios;

/* Fills in `calling` too. */
Scenarios choose_scenarios(const Model *const models[2], const Outline outlines[2],
                           Calling *calling, Arena *arena);
