/* The state that the two analyses of numbers.h share. */
#pragma once

#include "base/text.h"
#include "engine/build.h"
#include "engine/retype.h"
#include "passes/dtype/sentinels.h"

/* A usual activation can be scaled by this much, up or down, and still fit f16. */
#define F16_HEADROOM 4096.0

/* What is known of how large a value's elements are. */
typedef struct Magnitude {
    double scale;      /* that constant factors have given it; 1 for a usual activation */
    double offset;     /* of a part that comes from no activation, such as ALiBi's bias */
    bool is_unbounded; /* a sum, a square or a power, or guarded by a tiny constant */
    bool is_count;     /* cast from an integer, so its scale is only a guess */
} Magnitude;

/* Integers, such as positions, are taken to be out of range. */
#define COUNT_MAGNITUDE                                                                            \
    ((Magnitude){.scale = 2 * F16_HEADROOM,                                                        \
                 .offset = 2 * F16_HEADROOM,                                                       \
                 .is_unbounded = true,                                                             \
                 .is_count = true})

/* Why every digit of a value counts. */
typedef enum Precision {
    ANY_PRECISION, /* they do not */
    FEEDS_SIN_OR_COS,
    GIVES_COORDINATES,
    FEEDS_ROUNDING,
    MEETS_BOUND_NEAR_ONE,
    HAS_OFFSET_BEFORE_SOFTMAX,
} Precision;

typedef struct Study {
    const Decoder *decoder;
    Dtype dtype; /* f16 or bf16 */
    Sentinels *sentinels;
    /* By value id. */
    Extremes *extremes;
    Magnitude *magnitudes; /* a scale of 0 where nothing is known yet */
    Precision *precisions;
    /* By node id. */
    const bool *amplifies; /* see growth.h */
    const char **node_needs_f32;
} Study;

static inline bool is_float(const Value *value)
{
    return value && is_convertible(value->type.dtype);
}

/* Whether input `index` is a float whose elements the node reads. */
static inline bool reads_floats(const Node *node, int index)
{
    return is_float(input(node, index)) && !(node->op == OP_CastLike && index == 1);
}

/* By name, since most of these operators have no Op. */
#define TYPE_IS_AMONG(node, ...) is_among(LIST_OF(Strings, const char *, __VA_ARGS__), (node)->type)

/* A value flows from `from` into `to`. Either may be NULL. */
typedef void VisitEdge(Study *study, const Value *to, const Value *from);

/* Visits the edges into and out of the subgraphs of an If, a Loop or a Scan, and those from one
 * iteration to the next. */
static inline void each_subgraph_edge(Study *study, const Node *node, VisitEdge *visit)
{
    size_t first = equals(node->type, "Loop") ? 1 : 0; /* its body gives the condition first */
    EACH (attr, node->attrs) {
        if (attr->kind != ATTR_GRAPH)
            continue;
        const Graph *body = attr->graphs[0];
        for (size_t i = 0; i < body->inputs.count; i++) {
            visit(study, body->inputs.at[i], input(node, (int)i));
            if (i >= first && i - first < body->outputs.count)
                visit(study, body->inputs.at[i], body->outputs.at[i - first]->use.value);
        }
        for (size_t i = first; i < body->outputs.count; i++)
            visit(study, output(node, (int)(i - first)), body->outputs.at[i]->use.value);
    }
}

/* range.c */

/* Fills study->magnitudes, and adds to study->node_needs_f32. */
void propagate_ranges(Study *study, Nodes nodes);
/* Why the new type cannot hold a value, or NULL. */
const char *why_out_of_range(const Study *study, const Value *value);
/* Whether it has an offset beside which the new type would keep too few of a score's digits. */
bool has_large_offset(const Study *study, const Value *value);
/* Whether a node's result is of a usual magnitude, whatever that of its input. */
bool bounds_result(const Node *node);
/* Whether a Clip, a Max or a Min has a bound such as 1 - 1e-6, which the new type rounds to 1. Such
 * a bound keeps what follows, such as Log(1 - x) or Atanh(x), from becoming infinite. */
bool has_bound_near_one(const Study *study, const Node *node);

/* precision.c */

/* Fills study->precisions, and adds to study->node_needs_f32. */
void propagate_precision(Study *study, Nodes nodes);
/* As a reason for the user; NULL for ANY_PRECISION. */
const char *describe_precision(Precision precision);
