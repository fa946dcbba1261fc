/* The evaluator's operators that compute each element from those at the same place: the ones with
 * the trait MAPS or BROADCASTS. */
#pragma once

#include "eval/step.h"

/* The caller rounds the results to their type. */
bool evaluate_elementwise(const Step *step);
