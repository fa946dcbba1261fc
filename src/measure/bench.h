/* Runs models in f32 on the CPU, one at a time, whatever their types and their target. */
#pragma once

#include "verify/conversation.h"
#include "verify/verify.h"

typedef struct Bench {
    const VerifyOptions *options; /* for the libraries, the inputs and the threads */
    Runtime *runtime;
    Target cpu;
    Scratch *scratch;
    Arena *arena;
    Error *err;
} Bench;

/* Sets the runtime and the target. Call bench_close() whatever the outcome. */
MUST_CHECK bool bench_open(Bench *bench);
void bench_close(Bench *bench);

/* The twin of the model in a file; see verify/twin.h. NULL on failure. */
Model *open_in_f32(const Bench *bench, const char *file);

/* The Callee borrows the model's graph and the plan. */
MUST_CHECK bool bench_load(const Bench *bench, const Model *model, const CallPlan *plan,
                           Callee *callee);
