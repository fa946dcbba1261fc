/* The capabilities that a node asks of a provider. A pass that is about to make a node describes it
 * by the same forms that an existing node is read into, so making and keeping ask one question. */
#pragma once

#include "abi/format.h"
#include "model/experts.h"
#include "target/table.h"

enum { MOST_NEEDS = 16 };

typedef struct Needs {
    Dtype dtype;
    int count;
    Capability capabilities[MOST_NEEDS]; /* the operator's own comes first */
} Needs;

/* The node must be typed. */
Needs node_needs(const Node *node);

bool target_has_all(const Target *target, Needs needs);

typedef struct GqaForm {
    Dtype dtype;
    int64_t head_size; /* 0 if it is not known */
    bool is_packed;    /* queries, keys and values are one input */
    bool rotates;      /* do_rotary: it applies RoPE */
    bool has_window, has_softcap, has_sinks, has_norms, has_fp8_cache;
    bool cache_grows;
    bool shares_cache; /* it reads another layer's KV cache, and passes keys and values of no tokens
                        */
    bool takes_padding; /* rows may differ in length */
} GqaForm;

GqaForm gqa_form(const Node *gqa);
Needs gqa_needs(GqaForm form);

enum { INT8_ACTIVATIONS = 4 }; /* as an accuracy_level */

typedef struct NbitsForm {
    Dtype dtype;
    int64_t k, block_size;
    bool rounds_activations;                    /* accuracy_level=4 */
    bool has_outer_scales, has_computed_scales; /* or zero points, beside constant codes */
} NbitsForm;

NbitsForm nbits_form(const Node *nbits);
Needs nbits_needs(NbitsForm form);

/* `of_operator` is CAN_MOE or CAN_QMOE for a node that is to be made. Keeping one asks less. */
Needs moe_needs(MoeForm form, Capability of_operator);

/* For LayerNormalization, RMSNormalization or SimplifiedLayerNormalization of `x`. */
Needs norm_needs(Op op, const Value *x);

/* For Gelu, or one of its com.microsoft forms, of `x`. */
Needs gelu_needs(Capability capability, bool uses_tanh, const Value *x);

/* The runtime's own operator for weights of a format. */
Capability capability_for(const Format *format);

/* Whether a target runs such weights with such activations, by that operator or by
 * DequantizeLinear. */
bool runs_format(const Target *target, const Format *format, Dtype dtype);

/* Whether the model loads only with librewrite_ops. */
bool uses_own_operators(const Model *model);
