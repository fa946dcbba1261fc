/* The sizes of --input-shape, and the arrays of --inputs. */
#pragma once

#include "verify/plan.h"

/* The inputs of one call. Those that it lacks are made up to fit. */
typedef struct GivenCall {
    const char *name;
    Map arrays;                  /* Tensors in memory, by input name */
    Map sizes;                   /* of their dynamic axes; see CallPlan */
    int64_t batch, length, past; /* 0 where the arrays do not tell */
    bool has_padding;
} GivenCall;
typedef VEC(GivenCall) GivenCalls;

/* Each is INPUT=1,3,224,224 or AXIS=224. */
MUST_CHECK bool apply_input_shapes(Strings shapes, const Model *model, CallPlan *plan, Arena *arena,
                                   Error *err);

/* Each is a file, INPUT=FILE, a folder of files, or a folder of test_data_set folders. A folder is
 * a call, and all other files together are one more. */
MUST_CHECK bool read_given_calls(Strings paths, const Model *model, const CallPlan *plan,
                                 Arena *arena, GivenCalls *calls, Error *err);

/* Of one of those arrays. */
double element_of(const Tensor *array, int64_t index);
