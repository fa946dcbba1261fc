/* The model in memory. Everything lives in the model's arena; an erased node is unlinked, not
 * freed, so a walk may erase nodes as it goes. Only ir/edit.c changes links. `origin` fields point
 * at the messages that things were read from, and carry whatever is not modelled here. */
#pragma once

#include "base/map.h"
#include "ir/dim.h"
#include "ir/interface.h"
#include "ir/op.h"
#include "weights/tensor.h"

typedef struct Model Model;
typedef struct Graph Graph;
typedef struct Node Node;
typedef struct Value Value;
typedef VEC(Value *) Values;
typedef VEC(Node *) Nodes;

enum { UNKNOWN_RANK = -1 };

/* A type as the file states it. */
typedef struct DeclaredDim {
    int64_t size;     /* -1 if it is not a number */
    const char *name; /* or NULL */
} DeclaredDim;

typedef struct Declaration {
    Dtype dtype; /* NO_DTYPE if it is not a tensor */
    int rank;
    const DeclaredDim *dims;
    const void *origin;
    bool is_edited;   /* the origin's type is out of date */
    Dtype item_dtype; /* of the tensors in a sequence or an optional */
} Declaration;

/* A type as shapes/infer.h inferred it. */
typedef struct Type {
    Dtype dtype; /* NO_DTYPE if it is not a tensor, or not known */
    int rank;
    const Dim *dims;
    const Dim *elements; /* of a short integer or boolean scalar or vector, or NULL */
    Dtype item_dtype;    /* of the tensors in a sequence or an optional */
} Type;

/* One reader of a value: a node's input, or a graph's output. */
typedef struct Use {
    Value *value; /* NULL for an omitted input */
    Node *node;   /* NULL for a graph output */
    struct Use *previous, *next;
} Use;

struct Value {
    const char *name;
    uint32_t id; /* below model->value_count */
    Graph *graph;
    Node *producer;               /* NULL for a graph input or an initializer */
    const Tensor *tensor;         /* an initializer's content, or a Constant node's */
    const Declaration *as_input;  /* set for a graph input */
    const Declaration *described; /* its value_info */
    const Value *derived_from;    /* the weight that a pass made this one from, or NULL */
    int64_t slice; /* 1 + its index, if it is one matrix of the stack that it is derived from */
    Values stacked_from;  /* of a stack that a pass made: the source of each matrix */
    Use *uses;            /* those in subgraphs too */
    uint32_t output_uses; /* how many of them are graph outputs */
    Type type;
};

typedef struct Attr {
    const char *name;
    AttrKind kind;
    size_t count; /* of the bytes of a string, or the items of a list */
    union {
        int64_t i;
        float f;
        const char *s;
        const int64_t *ints;
        const float *floats;
        const Tensor *tensor;
        Graph **graphs;
    };
    const void *origin;
    const char *reference; /* in a function's body: the attribute of the call that it stands for */
} Attr;

static inline bool holds_graphs(const Attr *attr)
{
    return attr->kind == ATTR_GRAPH || attr->kind == ATTR_GRAPHS;
}

typedef VEC(Attr) Attrs;

struct Node {
    Op op; /* OP_UNKNOWN also if the node is opaque */
    const char *type, *domain, *name;
    uint32_t id;    /* its index in model->nodes */
    uint32_t order; /* rises along the graph, as of the last sort_graph() */
    int input_count, output_count;
    Use *inputs;
    Value **outputs; /* NULL for an omitted output */
    Attrs attrs;
    Graph *graph;
    Node *previous, *next;
    bool erased;
    const char *editor; /* the pass that made, erased or last changed it */
    const void *origin;
    const Node *inlined_from; /* the call whose function held this node, or NULL */
    const void *annotations;  /* of a new node: the message whose metadata it takes over */

    /* See ir/classify.h. */
    const Schema *schema;            /* NULL if neither ONNX nor ONNX Runtime defines it */
    int64_t schema_opset;            /* the model's, when `schema` was looked up */
    const char *opacity;             /* why rules must leave it, though they know its operator */
    const struct Function *function; /* the local function of its name, or NULL */
};

typedef struct Output {
    Use use;
    const Declaration *declared;
    Graph *graph;
    int index; /* among its graph's outputs */
} Output;

/* The graph output that a use without a node is. */
static inline Output *output_of(const Use *use)
{
    return (Output *)use;
}

struct Graph {
    const char *name;
    Model *model;
    Graph *next; /* in the model, where every subgraph comes after its parent */
    Node *owner; /* the node that has it as an attribute; NULL for the main graph */
    Values inputs, initializers;
    VEC(Output *) outputs;
    Node *first, *last; /* producers come before their readers */
    const void *origin;
};

typedef struct Opset {
    const char *domain;
    int64_t version;
    const void *origin;
} Opset;

/* A local function. It is written as it was read, unless all its calls were inlined. */
typedef struct Function {
    const char *domain, *name;
    bool attends; /* its own body holds a Softmax or a fused attention */
    const void *origin;
    const Graph *body; /* in the model's library; NULL if it cannot be inlined */
    Attrs defaults;
} Function;

struct Model {
    Arena arena;
    const char *path;
    Graph *graph;
    Graph *last_graph;
    Interface interface;
    int64_t ir_version;
    VEC(Opset) opsets;
    VEC(Function) functions;
    Model *library; /* holds the functions' bodies, apart from the graphs that passes walk */
    Map call_types; /* see shapes/infer.c */
    bool is_trainable;
    VEC(Source *) sources; /* the model file, then its data files */
    Tensors stored;        /* every tensor in the file; see io/wire.h */
    Map names;             /* of all values and nodes */
    Nodes nodes;           /* by id, erased ones too */
    const char *editor;    /* the pass that is running */
    uint32_t value_count, symbol_count;
    const void *origin;
};

Model *model_new(void);
void model_free(Model *model);
/* The imported version of a domain, or 0. */
int64_t model_opset(const Model *model, const char *domain);
/* The local function that a node calls, or NULL. A runtime prefers its own operator of that name.
 */
static inline const Function *function_called_by(const Node *node)
{
    return node->schema ? NULL : node->function;
}

/* The operator that a node names, even if it is opaque. That may tell what the node is for and what
 * a provider needs for it, but must not be used to rewrite it. */
static inline Op named_op(const Node *node)
{
    return node->opacity ? op_named(node->domain, node->type) : node->op;
}

bool model_attends_in_functions(const Model *model);
size_t model_live_nodes(const Model *model);

static inline Node *next_live(Node *node)
{
    while (node && node->erased)
        node = node->next;
    return node;
}

#define EACH_NODE(node, graph) for (Node *node = (graph)->first; node; node = next_live(node->next))
#define EACH_USE(use, value) for (Use *use = (value)->uses; use; use = use->next)
#define EACH_GRAPH(graph, model)                                                                   \
    for (Graph *graph = (model)->graph; graph; graph = graph_after(graph))
/* The next graph that does not belong to an erased node. */
Graph *graph_after(const Graph *graph);

/* NULL if omitted. */
static inline Value *input(const Node *node, int index)
{
    return index < node->input_count ? node->inputs[index].value : NULL;
}

static inline Value *output(const Node *node, int index)
{
    return index < node->output_count ? node->outputs[index] : NULL;
}

/* The value's producer if it is an `op`, else NULL. */
static inline Node *made_by(const Value *value, Op op)
{
    return value && value->producer && value->producer->op == op ? value->producer : NULL;
}

static inline int use_index(const Use *use)
{
    return (int)(use - use->node->inputs);
}

/* The content of a value that the caller cannot override, else NULL. */
static inline const Tensor *constant_of(const Value *value)
{
    return value && !value->as_input ? value->tensor : NULL;
}

static inline bool is_used(const Value *value)
{
    return value && value->uses;
}

bool is_graph_output(const Value *value);
/* The one node that reads a value's elements, if there is just one and the value is no graph
 * output. Readers of its shape alone do not count, and an omitted value has none. */
Node *sole_reader(const Value *value);
bool has_subgraphs(const Node *node);
/* Whether `inner` is `outer` or lies within it, and so sees its values. */
bool encloses(const Graph *outer, const Graph *inner);
/* Calls `visit` on each input of the node, and on each value of the node's graph or an outer one
 * that its subgraphs read. */
void each_dependency(const Node *node, void (*visit)(Value *value, void *context), void *context);
/* What messages call a node: its name, or else its first output's. */
const char *node_label(const Node *node);

const Attr *find_attr(const Node *node, const char *name, AttrKind kind);
int64_t attr_int(const Node *node, const char *name, int64_t fallback);
float attr_float(const Node *node, const char *name, float fallback);
const char *attr_string(const Node *node, const char *name, const char *fallback);
