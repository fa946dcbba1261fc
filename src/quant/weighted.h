/* Scales for a row whose inputs differ in what an error costs, and rounding one element at a time.
 */
#pragma once

#include "quant/quantize.h"

/* How far calibration may move a weight from its source, in widest steps. `verify` counts on these.
 */
#define MOST_CLIPPED_STEPS 1.75 /* by a grid that leaves out a block's extremes */
#define MOST_FEEDBACK_STEPS 1.5 /* to make up for other errors */
#define MOST_RMS_STEPS 0.8      /* over a row, and in all */

/* Fills the row as quantize_row() does, but for the least sum of cost * error^2. `steps` gets each
 * block's widest step. False if an element or its square is not finite. */
bool choose_weighted_grids(const Quantized *quantized, const float *x, const float *costs, Row row,
                           float *steps);

/* Sets the code of an element, which lies in `block`, to the nearest. Returns what that stands for.
 */
double round_element(const Format *format, const Row *row, size_t block, size_t index, double x);
