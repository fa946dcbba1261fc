/* Rounding with error feedback, as in GPTQ. A row's inputs are rounded from the most important to
 * the least, and each is first moved so as to cancel the errors of those before it. */
#pragma once

#include "calibration/factor.h"
#include "quant/quantize.h"

/* A file that holds rounded weights until the result is written. */
typedef struct Spool {
    Source file;
    uint64_t end;
} Spool;

/* Sets quantized->rounded. */
MUST_CHECK bool round_with_feedback(Quantized *quantized, const Factor *factor, const Blas *blas,
                                    int threads, Spool *spool, Arena *arena, Error *err);
