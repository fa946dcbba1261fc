#include "diff/operands.h"

#include "base/text.h"
#include "ir/print.h"
#include "shapes/call.h"
#include "shapes/infer.h"

#include <inttypes.h>

/* The most elements of a constant that is shown by value. */
enum { MOST_LITERAL_INTEGERS = 8, MOST_LITERAL_FLOATS = 1 };

bool is_weight(const Value *value)
{
    if (!value || !value->tensor)
        return false;
    const Tensor *tensor = value->tensor;
    int64_t most = dtype_is_float(tensor->dtype) ? MOST_LITERAL_FLOATS : MOST_LITERAL_INTEGERS;
    return !is_printable(tensor) || tensor_count(tensor) > most || value->as_input;
}

Values weights_of(const Model *model, Arena *arena)
{
    Values weights = {0};
    EACH_GRAPH (graph, model) {
        EACH (value, graph->initializers)
            if (is_weight(*value))
                PUSH(arena, &weights, *value);
        EACH_NODE (node, graph)
            if (is_weight(output(node, 0)))
                PUSH(arena, &weights, output(node, 0));
    }
    return weights;
}

bool is_sizes(const Value *value)
{
    if (!value || value->tensor || !value->type.elements)
        return false;
    for (int i = 0; i < tracked_count(&value->type); i++)
        if (!dim_comes_from_inputs(value->type.elements[i]))
            return false;
    return true;
}

static void print_symbol(Buffer *out, const Symbol *symbol, bool with_names)
{
    const char *name = symbol->input->as_input->dims[symbol->axis].name;
    if (!with_names) {
        print_name(out, "size");
    } else if (name) {
        print_name(out, name);
    } else {
        print_name(out, symbol->input->name);
        buffer_printf(out, ".shape[%d]", symbol->axis);
    }
}

static void print_term(Buffer *out, const Term *term, bool is_first, bool with_names)
{
    if (!is_first && term->coefficient > 0)
        buffer_printf(out, "+");
    if (term->coefficient == -1)
        buffer_printf(out, "-");
    else if (term->coefficient != 1)
        buffer_printf(out, "%" PRId64 "*", term->coefficient);
    for (int i = 0; i < MAX_FACTORS && term->factors[i]; i++) {
        if (i > 0)
            buffer_printf(out, "*");
        print_symbol(out, term->factors[i], with_names);
    }
}

static void print_size(Buffer *out, Dim dim, bool with_names)
{
    if (!dim.terms) {
        buffer_printf(out, "%" PRId64, dim.constant);
        return;
    }
    for (int i = 0; i < dim.terms->count; i++)
        print_term(out, &dim.terms->at[i], i == 0, with_names);
    if (dim.constant != 0)
        buffer_printf(out, "%+" PRId64, dim.constant);
}

const char *sizes_text(const Value *value, bool with_names, Arena *arena)
{
    Buffer out = {0};
    buffer_printf(&out, "%s", value->type.rank ? "[" : "");
    for (int i = 0; i < tracked_count(&value->type); i++) {
        buffer_printf(&out, "%s", i ? "," : "");
        print_size(&out, value->type.elements[i], with_names);
    }
    buffer_printf(&out, "%s", value->type.rank ? "]" : "");
    return buffer_finish(&out, arena);
}
