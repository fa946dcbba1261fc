/* What the user's options say that a weight is to be stored as. */
#pragma once

#include "engine/rewriter.h"

/* Either may be NULL. */
const Assignment *later_of(const Assignment *a, const Assignment *b);
/* What was assigned to an operand or to any value that it is made from, or NULL. */
const Assignment *assignment_for(const Rewriter *rw, const Value *operand);
/* That, or else the encoding of --quantize. */
Encoding encoding_for(const Rewriter *rw, const Value *operand);

/* How an operator would hold a mixture's experts, given all their weights. */
typedef struct ExpertsPlan {
    Encoding encoding;
    const char *obstacle; /* why none can, on any target; or NULL */
    Needs needs;          /* for making MoE or QMoE */
} ExpertsPlan;

ExpertsPlan plan_experts(const Rewriter *rw, MoeForm form, Values weights);
/* For a MoE node. */
ExpertsPlan plan_moe(const Rewriter *rw, const Node *moe);
