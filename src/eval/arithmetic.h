/* The evaluator's operators that compute their elements. */
#pragma once

#include "eval/step.h"

bool evaluate_arithmetic(const Step *step);
