/* Files that hold one tensor: NumPy's .npy, and a TensorProto as in ONNX's test_data_set folders.
 */
#pragma once

#include "weights/tensor.h"

typedef struct NamedArray {
    const char *name;     /* that the file gives it, or NULL */
    const Tensor *tensor; /* of numbers, in memory */
} NamedArray;

MUST_CHECK bool read_array(const char *path, Arena *arena, NamedArray *array, Error *err);
