#include "model/panels.h"

bool has_known_layout(const Node *node)
{
    return attr_int(node, "layout", 0) == WEIGHT_LAYOUT;
}

bool read_panel_form(const WeightView *weight, PanelForm *form)
{
    const Node *node = weight->node;
    bool is_gate = weight->data != input(node, FUSED_WEIGHT) && node->op == OP_FusedQuantizedMatMul;
    *form = (PanelForm){.format = weight->format ? format_named(weight->format) : NULL,
                        .n = weight->n,
                        .k = weight->k,
                        .block_size = weight->block_size,
                        .scale_dtype = (Dtype)attr_int(node, "scale_type", F32),
                        .global_scale = attr_float(node, is_gate ? "gate_factor" : "factor", 1)};
    return form->format != NULL;
}
