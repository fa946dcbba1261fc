/* The operator library includes nothing of src/ but abi/, so it has these of its own. */
#pragma once

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
