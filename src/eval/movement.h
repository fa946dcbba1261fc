/* The evaluator's operators that place elements without looking at them. */
#pragma once

#include "eval/step.h"

bool evaluate_movement(const Step *step);
