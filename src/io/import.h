/* From an unpacked skeleton to a model whose names all resolve and whose graphs are in order. */
#pragma once

#include "io/wire.h"
#include "ir/ir.h"

MUST_CHECK bool import_model(Model *model, const Onnx__ModelProto *proto, Error *err);
