#include "ir/print.h"

#include "base/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_ELEMENTS = 64 };

static void print_graph(Buffer *out, const Graph *graph, int depth);

static void print_quoted(Buffer *out, const char *text)
{
    Buffer escaped = {0};
    for (; *text; text++)
        buffer_printf(&escaped, "%s%c", strchr("\"\\", *text) ? "\\" : "", *text);
    Arena arena = {0};
    buffer_printf(out, "\"%s\"", printable(&arena, buffer_finish(&escaped, &arena)));
    arena_free(&arena);
}

void print_name(Buffer *out, const char *name)
{
    bool is_plain = *name && !isdigit((unsigned char)*name);
    for (const char *c = name; *c; c++)
        is_plain &= isalnum((unsigned char)*c) || *c == '_';
    if (is_plain)
        buffer_printf(out, "%s", name);
    else
        print_quoted(out, name);
}

static void print_float(Buffer *out, double value, Dtype dtype)
{
    char text[32];
    for (int digits = 1; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        bool is_long_way = strstr(text, "e+0") && digits < 9; /* 1e+01 for 10 */
        if (!is_long_way && number_fit(dtype, (Number){.f = strtod(text, NULL)}).f == value)
            break;
    }
    buffer_printf(out, "%s%s", text, strpbrk(text, ".en") ? "" : ".0");
}

static const char *separator(size_t index, const char *text)
{
    return index ? text : "";
}

void print_tensor_type(Buffer *out, const Tensor *tensor)
{
    buffer_printf(out, "%s", dtype_onnx_name(tensor->dtype));
    for (int i = 0; i < tensor->rank; i++)
        buffer_printf(out, "%c%" PRId64, i ? ',' : '[', tensor->dims[i]);
    buffer_printf(out, "%s", tensor->rank ? "]" : "");
}

bool is_printable(const Tensor *tensor)
{
    return dtype_is_number(tensor->dtype) && tensor_count(tensor) <= MOST_ELEMENTS;
}

void print_elements(Buffer *out, const Tensor *tensor)
{
    Number bytes[MOST_ELEMENTS];
    if (!is_printable(tensor) || !tensor_load(tensor, bytes, &(Error){.message = ""})) {
        buffer_printf(out, "{...}");
        return;
    }
    buffer_printf(out, "{");
    for (size_t i = 0; i < (size_t)tensor_count(tensor); i++) {
        Number number = number_load(tensor->dtype, bytes, i);
        buffer_printf(out, "%s", separator(i, ","));
        if (dtype_is_float(tensor->dtype))
            print_float(out, number.f, tensor->dtype);
        else
            buffer_printf(out, "%" PRId64, number.i);
    }
    buffer_printf(out, "}");
}

void print_declaration(Buffer *out, const Declaration *declared)
{
    buffer_printf(out, "%s", dtype_onnx_name(declared->dtype));
    for (int i = 0; i < declared->rank; i++) {
        const DeclaredDim *dim = &declared->dims[i];
        buffer_printf(out, "%c", i ? ',' : '[');
        if (dim->name)
            print_name(out, dim->name);
        else if (dim->size >= 0)
            buffer_printf(out, "%" PRId64, dim->size);
        else
            buffer_printf(out, "?");
    }
    if (declared->rank == UNKNOWN_RANK)
        buffer_printf(out, "[]");
    else if (declared->rank > 0)
        buffer_printf(out, "]");
}

static void print_list_item(Buffer *out, const Attr *attr, size_t index, int depth)
{
    if (attr->kind == ATTR_INTS)
        buffer_printf(out, "%" PRId64, attr->ints[index]);
    else if (attr->kind == ATTR_FLOATS)
        print_float(out, attr->floats[index], F32);
    else if (depth < 0)
        buffer_printf(out, "{...}");
    else
        print_graph(out, attr->graphs[index], depth + 1);
}

/* With a negative depth, subgraphs are left out. */
static void print_attr(Buffer *out, const Attr *attr, int depth)
{
    print_name(out, attr->name);
    buffer_printf(out, " = ");
    switch (attr->kind) {
    case ATTR_OTHER: buffer_printf(out, "..."); break;
    case ATTR_INT: buffer_printf(out, "%" PRId64, attr->i); break;
    case ATTR_FLOAT: print_float(out, attr->f, F32); break;
    case ATTR_STRING: print_quoted(out, attr->s); break;
    case ATTR_GRAPH: print_list_item(out, attr, 0, depth); break;
    case ATTR_TENSOR:
        print_tensor_type(out, attr->tensor);
        buffer_printf(out, " ");
        print_elements(out, attr->tensor);
        break;
    default:
        buffer_printf(out, "[");
        for (size_t i = 0; i < attr->count; i++) {
            buffer_printf(out, "%s", separator(i, ", "));
            print_list_item(out, attr, i, depth);
        }
        buffer_printf(out, "]");
    }
}

static void print_operand(Buffer *out, int index, const Value *value, NameOf *name_of,
                          const void *context)
{
    buffer_printf(out, "%s", separator((size_t)index, ", "));
    if (value && name_of)
        buffer_printf(out, "%s", name_of(value, context));
    else
        print_name(out, value ? value->name : "");
}

static void print_call(Buffer *out, const Node *node, NameOf *name_of, const void *context,
                       int depth)
{
    for (int i = 0; i < node->output_count; i++)
        print_operand(out, i, output(node, i), name_of, context);
    Arena arena = {0};
    buffer_printf(out, " = %s%s%s ", printable(&arena, node->domain), *node->domain ? "." : "",
                  printable(&arena, node->type));
    arena_free(&arena);
    EACH (attr, node->attrs) {
        buffer_printf(out, "%s", attr == node->attrs.at ? "<" : ", ");
        print_attr(out, attr, depth);
    }
    buffer_printf(out, "%s(", node->attrs.count ? "> " : "");
    for (int i = 0; i < node->input_count; i++)
        print_operand(out, i, input(node, i), name_of, context);
    buffer_printf(out, ")");
}

void print_attribute(Buffer *out, const Attr *attr)
{
    print_attr(out, attr, -1);
}

void print_node(Buffer *out, const Node *node, NameOf *name_of, const void *context)
{
    print_call(out, node, name_of, context, -1);
}

static void print_port(Buffer *out, size_t index, const Declaration *declared, const Value *value)
{
    buffer_printf(out, "%s", separator(index, ", "));
    print_declaration(out, declared);
    buffer_printf(out, " ");
    print_name(out, value->name);
}

static void print_graph(Buffer *out, const Graph *graph, int depth)
{
    int indent = 2 * depth;
    print_name(out, graph->name);
    buffer_printf(out, " (");
    for (size_t i = 0; i < graph->inputs.count; i++)
        print_port(out, i, graph->inputs.at[i]->as_input, graph->inputs.at[i]);
    buffer_printf(out, ") => (");
    for (size_t i = 0; i < graph->outputs.count; i++)
        print_port(out, i, graph->outputs.at[i]->declared, graph->outputs.at[i]->use.value);
    buffer_printf(out, ") ");
    EACH (value, graph->initializers) {
        buffer_printf(out, "%s\n%*s  ", value == graph->initializers.at ? "<" : ",", indent, "");
        print_tensor_type(out, (*value)->tensor);
        buffer_printf(out, " ");
        print_name(out, (*value)->name);
        buffer_printf(out, " = ");
        print_elements(out, (*value)->tensor);
    }
    if (graph->initializers.count)
        buffer_printf(out, "\n%*s> ", indent, "");
    buffer_printf(out, "{\n");
    EACH_NODE (node, graph) {
        buffer_printf(out, "%*s  ", indent, "");
        print_call(out, node, NULL, NULL, depth);
        buffer_printf(out, "\n");
    }
    buffer_printf(out, "%*s}", indent, "");
}

void print_model(Buffer *out, const Model *model)
{
    buffer_printf(out, "<ir_version: %" PRId64 ", opset_import: [", model->ir_version);
    EACH (opset, model->opsets) {
        buffer_printf(out, "%s", opset == model->opsets.at ? "" : ", ");
        print_quoted(out, opset->domain);
        buffer_printf(out, " : %" PRId64, opset->version);
    }
    buffer_printf(out, "]>\n");
    print_graph(out, model->graph, 0);
    buffer_printf(out, "\n");
}
