#include "model/experts.h"

#include "base/text.h"
#include "model/weight.h"

#include <math.h>

static const char *const activation_names[] = {
    [UNKNOWN_ACTIVATION] = "unknown", [ACTIVATION_SWIGLU] = "swiglu", [ACTIVATION_GEGLU] = "geglu",
    [ACTIVATION_GELU] = "gelu",       [ACTIVATION_SILU] = "silu",     [ACTIVATION_RELU] = "relu",
    [ACTIVATION_RELU2] = "relu2",
};

Activation plain_activation(ActivationKind kind)
{
    return (Activation){.kind = kind, .alpha = 1, .beta = 0, .limit = INFINITY};
}

bool activations_equal(Activation a, Activation b)
{
    return a.kind == b.kind && a.alpha == b.alpha && a.beta == b.beta && a.limit == b.limit;
}

const char *activation_name(ActivationKind kind)
{
    return activation_names[kind];
}

static Activation activation_of(const Node *node)
{
    Activation activation = plain_activation(UNKNOWN_ACTIVATION);
    for (size_t kind = 0; kind < COUNT(activation_names); kind++)
        if (equals(attr_string(node, "activation_type", "relu"), activation_names[kind]))
            activation.kind = (ActivationKind)kind;
    if (activation.kind == ACTIVATION_SWIGLU) {
        activation.alpha = attr_float(node, "activation_alpha", activation.alpha);
        activation.beta = attr_float(node, "activation_beta", activation.beta);
        activation.limit = attr_float(node, "swiglu_limit", activation.limit);
    }
    return activation;
}

MoeForm moe_form(const Node *node)
{
    WeightView down = view_named_weight_at(node, FC2);
    bool has_sizes = down.has_sizes && down.stack_rank == 1;
    return (MoeForm){
        .dtype = input(node, MOE_X) ? input(node, MOE_X)->type.dtype : NO_DTYPE,
        .activation = activation_of(node),
        .experts = has_sizes ? down.stack_size : 0,
        .hidden_size = has_sizes ? down.n : 0,
        .width = has_sizes ? down.k : 0,
        .k = attr_int(node, "k", 1),
        .has_sparse_mixer = attr_int(node, "use_sparse_mixer", 0) != 0,
        .has_other_layout = view_named_weight_at(node, FC3).data ||
                            (activation_of(node).kind == ACTIVATION_SWIGLU &&
                             attr_int(node, "swiglu_fusion", SWIGLU_APART) != SWIGLU_INTERLEAVED),
        .bits = down.bits,
        .block_size = MAX(down.block_size, 0),
        .rounds_activations = down.is_bit_packed && down.block_size > 0 &&
                              (down.bits == 8 || attr_int(node, "accuracy_level", 0) == 4),
        .is_integer = down.is_bit_packed,
        .has_zero_points = down.zero_points || view_named_weight(node).zero_points,
        .is_mxfp4 = equals(attr_string(node, "quant_type", "int"), "fp4"),
    };
}

bool leaves_layout_open(const Node *node)
{
    return node->op == OP_QMoE && equals(attr_string(node, "quant_type", "int"), "int") &&
           attr_int(node, "weights_prepacked", -1) == -1;
}
