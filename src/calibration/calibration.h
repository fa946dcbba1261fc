/* What --calibrate and --max-size give the quantize pass. A job may run the pipeline several times,
 * and changes this in between. */
#pragma once

#include "calibration/feedback.h"

typedef enum Effort {
    ROUND_PLAINLY,
    FIND_THE_SIZE, /* all but the error feedback, which takes the time and changes no size */
    CALIBRATE,
} Effort;

typedef struct Calibration {
    Effort effort;
    const Statistics *statistics; /* NULL until they are measured */
    const Blas *blas;
    Spool *spool;
    bool fits_a_size;
    uint64_t spare_bytes; /* to give out, beyond what the smallest formats take */
} Calibration;
