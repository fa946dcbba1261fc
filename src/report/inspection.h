/* What a model is, for people and for programs. */
#pragma once

#include "report/phrases.h"
#include "survey/inventory.h"
#include "survey/mixtures.h"
#include "survey/outline.h"
#include "target/table.h"

typedef struct Runnable {
    const char *provider;
    const char *obstacle; /* or NULL */
    Version since;
} Runnable;

typedef struct Inspection {
    const Model *model;
    size_t nodes;
    Inventory inventory;
    Outline outline;
    MixtureOutlines mixtures;
    VEC(Runnable) providers;
} Inspection;

void print_inspection(Buffer *out, const Inspection *inspection);
cJSON *record_inspection(const Inspection *inspection);
