/* Checks a model file on the wire and lifts its tensors out; see io/wire.h. */
#pragma once

#include "io/wire.h"
#include "ir/ir.h"

/* Scans the model's first source. Fills model->stored, and opens the data files. */
MUST_CHECK bool scan_model(Model *model, Buffer *skeleton, Error *err);
