/* --calibrate and --max-size: measures the input, fits the size, and holds the calibrated result
 * against the plain one. */
#pragma once

#include "calibration/calibration.h"
#include "job/draft.h"

/* What the result's weights are read from until it is written. */
typedef struct Calibrator {
    Calibration calibration;
    Statistics statistics;
    Spool spool;
    bool has_opened_statistics;
} Calibrator;

/* The quick part: gives the smallest draft, or fails if no draft can be small enough. */
MUST_CHECK bool begin_calibration(Job *job, Calibrator *calibrator, Draft *draft);
/* Makes the draft the final one. */
MUST_CHECK bool calibrate(Job *job, Calibrator *calibrator, Draft *draft);
void calibrator_free(Calibrator *calibrator);
