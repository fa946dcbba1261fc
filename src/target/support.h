/* Whether a provider runs a node, and from which release on. Three things must agree: the schema
 * that the release applies, its kernels where a registry shows them, and the capability table. */
#pragma once

#include "target/needs.h"

/* Remembers its findings, since most nodes are like many others. */
typedef struct Judge {
    const Provider *provider;
    Map findings;
} Judge;

static inline Judge judge_for(const Provider *provider, Arena *arena)
{
    return (Judge){.provider = provider, .findings = {.arena = arena}};
}

typedef struct Verdict {
    /* The release from which on it runs: 0 for any, or NEVER. The CPU or the operator's definition
     * may stand in for a kernel that the provider lacks. */
    Version since;
    Version native_since; /* the same where nothing may stand in */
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

typedef struct Support {
    Version since;       /* the oldest runtime that has all that the provider ever has of it */
    Version loads_since; /* the same, without the capability table's say */
    const char *limiter; /* what an earlier one lacks, or NULL */
    /* As in "cpu lacks MatMul for bf16"; NULL if the provider can run the model. */
    const char *obstacle;
    const Node *node;     /* the first that it cannot run, if that is the obstacle */
    Version native_since; /* from which on all nodes that ever get a kernel of its own have it */
} Support;

Support support_for(const Model *model, Judge *judge);
