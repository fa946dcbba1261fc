#include "ir/key.h"

#include <string.h>

enum { LARGEST_KEY = 4096 };

static void append_text(Buffer *key, const char *text)
{
    buffer_append(key, text, strlen(text) + 1);
}

void append_tensor_key(Buffer *key, const Tensor *tensor)
{
    bool by_content =
        tensor->recipe == RECIPE_MEMORY && dtype_bits(tensor->dtype) && tensor->size <= LARGEST_KEY;
    APPEND(key, by_content);
    if (!by_content) {
        buffer_append(key, &tensor, sizeof(const Tensor *));
        return;
    }
    APPEND(key, tensor->dtype);
    APPEND(key, tensor->rank);
    buffer_append(key, tensor->dims, (size_t)tensor->rank * sizeof *tensor->dims);
    buffer_append(key, tensor->bytes, tensor->size);
}

static void append_attr_key(Buffer *key, const Attr *attr)
{
    append_text(key, attr->name);
    APPEND(key, attr->kind);
    APPEND(key, attr->count);
    switch (attr->kind) {
    case ATTR_INT: APPEND(key, attr->i); break;
    case ATTR_FLOAT: APPEND(key, attr->f); break;
    case ATTR_STRING: buffer_append(key, attr->s, attr->count); break;
    case ATTR_INTS: buffer_append(key, attr->ints, attr->count * sizeof *attr->ints); break;
    case ATTR_FLOATS: buffer_append(key, attr->floats, attr->count * sizeof *attr->floats); break;
    case ATTR_TENSOR: append_tensor_key(key, attr->tensor); break;
    default: APPEND(key, attr->origin);
    }
}

void append_operator_key(Buffer *key, const Node *node)
{
    append_text(key, is_onnx_domain(node->domain) ? "" : node->domain);
    append_text(key, node->type);
    APPEND(key, node->input_count);
    APPEND(key, node->output_count);
    APPEND(key, node->attrs.count);
    EACH (attr, node->attrs)
        append_attr_key(key, attr);
}

void append_elements_key(Buffer *key, const Type *type)
{
    int64_t count = type->rank ? type->dims[0].constant : 1;
    APPEND(key, type->dtype);
    APPEND(key, type->rank);
    APPEND(key, count);
    for (int64_t i = 0; i < count; i++)
        dim_append_key(key, type->elements[i]);
}

void append_types_key(Buffer *key, const Node *node)
{
    for (int i = 0; i < node->input_count; i++) {
        const Value *value = input(node, i);
        const int types[] = {value ? (int)value->type.dtype : -1,
                             value ? (int)value->type.item_dtype : -1};
        APPEND(key, types);
    }
}
