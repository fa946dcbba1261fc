/* A model as ONNX text. Names are quoted where needed and hold no control characters; floats have
 * the fewest digits that read back exactly; large tensors show no elements. */
#pragma once

#include "base/buffer.h"
#include "ir/ir.h"

void print_model(Buffer *out, const Model *model);

/* One node, without a line break. `name_of` may rename values; NULL keeps their names. */
typedef const char *NameOf(const Value *value, const void *context);
void print_node(Buffer *out, const Node *node, NameOf *name_of, const void *context);
/* "axis = 1", with subgraphs left out. */
void print_attribute(Buffer *out, const Attr *attr);
void print_name(Buffer *out, const char *name);
/* "float16[batch,2]" */
void print_declaration(Buffer *out, const Declaration *declared);
void print_tensor_type(Buffer *out, const Tensor *tensor);
/* Whether print_elements() can show it: "{1,2}". */
bool is_printable(const Tensor *tensor);
void print_elements(Buffer *out, const Tensor *tensor);
