/* The former name of diff/describe.h. */
#pragma once

#include "diff/describe.h"
