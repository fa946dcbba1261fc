/* Lowers com.microsoft's QuantizeLinear and DequantizeLinear to the standard's, which took over
 * their types in opset 21. */
#include "passes/lower/lowerings.h"

#include "base/text.h"

const char *lower_quantizer(Rewriter *rw)
{
    Node *node = rw->root;
    size_t known_attrs = find_attr(node, "axis", ATTR_INT) ? 1 : 0;
    Error ignored;
    if (!node->schema || !has_form(node->schema, node, &ignored) || node->attrs.count > known_attrs)
        return "it has an attribute or an input that is not known";
    Op op = equals(node->type, "QuantizeLinear") ? OP_QuantizeLinear : OP_DequantizeLinear;
    if (op == OP_QuantizeLinear && output(node, 0)->type.dtype == I32)
        return "the standard QuantizeLinear has no int32 output";
    /* Without `axis` they work per tensor, as the standard's do with a scalar scale. */
    Value *x = input(node, 0), *scale = input(node, 1), *zero_point = input(node, 2);
    unsigned first_output = 1U << 0;
    Node *standard = emit_node(rw, op, IN(x, scale, zero_point), node->attrs, first_output);
    replace(output(node, 0), output(standard, 0));
    return NULL;
}
