/* Whether a provider runs a node, and from which release on. Three things must agree: the schema
 * that the release applies, its kernels where a registry shows them, and the capability table. */
#pragma once

#include "target/needs.h"

/* Answers for one provider. It remembers its findings, since most nodes are like many others. */
typedef struct Judge {
    const Provider *provider;
    Map findings;
} Judge;

static inline Judge judge_for(const Provider *provider, Arena *arena)
{
    return (Judge){.provider = provider, .findings = {.arena = arena}};
}

typedef struct Verdict {
    /* The release from which on it runs: 0 for any, or NEVER. Where the provider has no kernel,
     * the runtime may fall back on the CPU, or expand the operator's function body. */
    Version since;
    Version native_since; /* the same without such fallbacks */
    /* What holds `since` back, as in "cpu lacks ...": a capability, or else the schema or the
     * kernels. */
    const char *obstacle;
    Capability lacking;    /* or NO_CAPABILITY */
    bool is_invalid;       /* the schema holds it back */
    bool is_only_standard; /* the standard allows it, but no release of ONNX Runtime runs it */
    Dtype dtype;
} Verdict;

/* The node must be typed. */
Verdict judge_node(Judge *judge, const Node *node);
/* As if the model imported `opset` of the node's domain. Only its types are held to that version.
 */
Verdict judge_types_at(Judge *judge, const Node *node, int64_t opset);

/* The same for a whole model. */
typedef struct Support {
    Version since;       /* the oldest release that runs all nodes which any release runs */
    Version loads_since; /* the same by the schemas and kernels alone */
    const char *limiter; /* what an earlier one lacks, or NULL */
    /* As in "cpu lacks MatMul for bf16"; NULL if the provider can run the model. */
    const char *obstacle;
    const Node *node;     /* the first that it cannot run, if that is the obstacle */
    Version native_since; /* the same as `since`, without fallbacks */
} Support;

Support support_for(const Model *model, Judge *judge);
