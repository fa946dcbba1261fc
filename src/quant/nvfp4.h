/* Quantizes a row to NVFP4. */
#pragma once

#include "quant/row.h"

/* Returns the sum of squared errors. The elements must be finite. */
double round_to_nvfp4(float global_scale, const float *x, Row row);
