/* A TensorProto's elements, in any of their encodings, as a recipe. */
#pragma once

#include "io/cursor.h"
#include "io/external.h"

/* Whether a field of TensorProto holds numeric elements. */
bool is_payload_field(uint32_t number);

/* `payload` is the field that was left in the file, if its number is not 0. A tensor whose
 * elements this program cannot lay out, such as strings, has size 0 and keeps them in `proto`. */
const Tensor *import_tensor(Model *model, DataFiles *files, const Onnx__TensorProto *proto,
                            Field payload, Error *err);

/* Whether import_tensor() left the elements in the message. */
bool is_opaque(const Tensor *tensor);
