/* Tensors in data files beside a model. */
#pragma once

#include "io/wire.h"
#include "ir/ir.h"

typedef struct DataFiles {
    Map by_location;
} DataFiles;

/* The recipe for an external tensor with the type and shape of `form`. Its file must lie under the
 * model's folder, or under the folder that the model file is a link into (a Hugging Face cache). */
Tensor *external_tensor(Model *model, DataFiles *files, const Onnx__TensorProto *proto,
                        const Tensor *form, Error *err);
