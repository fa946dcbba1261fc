/* The element types of a node's results, from its schema and the types of its operands. */
#pragma once

#include "shapes/call.h"

/* Sets only `dtype` or `item_dtype`, and neither if they cannot be told. The results of subgraphs
 * must be typed. */
Type result_element_type(Call call, int result);

/* The same for an input of a Loop's, Scan's or SequenceMap's body. */
Type body_input_type(const Node *owner, int index);

/* The attribute by which a node names the type of a result, such as a Cast's `to`; or NULL. */
const Attr *type_attr_of(const Node *node);
