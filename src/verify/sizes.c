/* Shapes are inferred from a guess, up to the first node at which two sizes clash. Sizes inside a
 * model grow with those of its inputs, so bisection finds the value that ends the clash. */
#include "verify/sizes.h"

#include "model/typing.h"
#include "model/weight.h"
#include "shapes/call.h"
#include "shapes/infer.h"

#include <string.h>

enum { LARGEST_GUESS = 1 << 17, MOST_CLASHES = 16 };

typedef struct Solver {
    Model *model;
    CallPlan *plan;
    int64_t length;
    Map given; /* the sizes that were known before, which stay */
    Arena *arena;
} Solver;

/* a - b; 0 if either is not known. */
static int64_t gap(Dim a, Dim b)
{
    return dim_is_number(a) && dim_is_number(b) ? a.constant - b.constant : 0;
}

static int64_t attr_item(const Node *node, const char *name, int index, int64_t fallback)
{
    const Attr *attr = find_attr(node, name, ATTR_INTS);
    return attr && (size_t)index < attr->count ? attr->ints[index] : fallback;
}

/* Inference leaves a Conv's sizes open, so they are filled in here. Returns its clash. */
static int64_t convolve(Node *conv)
{
    enum { CHANNELS = 1, FIRST_SPATIAL = 2 };
    const Type *x = &input(conv, 0)->type, *kernel = &input(conv, 1)->type;
    Type *y = &output(conv, 0)->type;
    if (x->rank <= FIRST_SPATIAL || kernel->rank != x->rank || y->rank != x->rank)
        return 0;
    Dim *dims = arena_copy(&conv->graph->model->arena, y->dims, (size_t)y->rank, sizeof(Dim));
    y->dims = dims;
    dims[CHANNELS] = kernel->dims[0];
    Dim groups = dim_of(attr_int(conv, "group", 1));
    int64_t clash = gap(x->dims[CHANNELS], dim_mul(kernel->dims[CHANNELS], groups));
    bool keeps_size = strstr(attr_string(conv, "auto_pad", ""), "SAME") != NULL;
    for (int axis = FIRST_SPATIAL; axis < x->rank; axis++) {
        int i = axis - FIRST_SPATIAL;
        int64_t stride = attr_item(conv, "strides", i, 1);
        Dim reach = dim_mul(dim_sub(kernel->dims[axis], dim_of(1)),
                            dim_of(attr_item(conv, "dilations", i, 1)));
        Dim padding = dim_add(dim_of(attr_item(conv, "pads", i, 0)),
                              dim_of(attr_item(conv, "pads", i + x->rank - FIRST_SPATIAL, 0)));
        Dim room = keeps_size ? x->dims[axis] : dim_sub(dim_add(x->dims[axis], padding), reach);
        if (!dim_is_number(room) || stride < 1)
            continue;
        clash = clash ? clash : MIN(room.constant - 1, 0);
        dims[axis] = dim_of(MAX(room.constant - 1, 0) / stride + 1);
    }
    return clash;
}

static int64_t broadcast_clash(const Type *a, const Type *b)
{
    for (int i = 1; i <= MIN(a->rank, b->rank); i++) {
        Dim left = a->dims[a->rank - i], right = b->dims[b->rank - i];
        if (!dim_is(left, 1) && !dim_is(right, 1) && gap(left, right))
            return gap(left, right);
    }
    return 0;
}

/* By how much one size at a typed node exceeds another that it must equal. */
static int64_t clash_at(Node *node)
{
    if (node->op == OP_UNKNOWN || node->input_count < 2 || !input(node, 0) || !input(node, 1) ||
        !output(node, 0))
        return 0;
    const Value *x = input(node, 0);
    WeightView weight = view_weight(node);
    if (node->op == OP_Conv || node->op == OP_ConvInteger)
        return convolve(node);
    if (op_is(node->op, IS_MATMUL) && weight.has_sizes && !attr_int(node, "transA", 0))
        return gap(last_dim(x), dim_of(weight.k));
    if (op_is(node->op, BROADCASTS | NORMALIZES))
        return broadcast_clash(&x->type, &input(node, 1)->type);
    if (node->op == OP_Reshape)
        return gap(element_count(x), element_count(output(node, 0)));
    return 0;
}

static bool is_free(const Solver *solver, const Value *input, int axis)
{
    const InputSpec *spec = spec_of(solver->plan, input->name);
    return !input->tensor && spec->role == OTHER_INPUT && input->type.rank > axis &&
           input->as_input->dims[axis].size < 0 && spec->axes[axis] == FREE_AXIS;
}

/* Infers shapes from the sizes so far, and gives the first node with a clash, or else NULL. With
 * `wanted`, it goes on to that node whatever it meets. */
static Node *infer_until(const Solver *solver, const Node *wanted, int64_t *clash)
{
    Graph *graph = solver->model->graph;
    type_inputs(solver->model);
    EACH (value, graph->inputs) {
        for (int axis = 0; axis < (*value)->type.rank; axis++) {
            if (!is_free(solver, *value, axis))
                continue;
            int64_t size = size_in(&solver->plan->sizes, axis_key(*value, axis, solver->arena));
            set_input_dim(*value, axis, dim_of(size ? size : solver->length));
        }
    }
    EACH_NODE (node, graph) {
        infer_node(node, false);
        *clash = clash_at(node);
        if (wanted ? node == wanted : *clash != 0)
            return node;
    }
    return NULL;
}

static int64_t clash_with(const Solver *solver, Strings keys, int64_t size, const Node *node)
{
    int64_t clash = 0;
    EACH (key, keys)
        set_size(&solver->plan->sizes, *key, size);
    infer_until(solver, node, &clash);
    return clash;
}

/* The size of the axes that ends a clash, or 0. `near` keeps it, and `far` may not. */
static int64_t bisect(const Solver *solver, Strings keys, const Node *node, int64_t clash,
                      int64_t near, int64_t far)
{
    while (near - far > 1 || far - near > 1) {
        int64_t middle = (near + far) / 2, there = clash_with(solver, keys, middle, node);
        if (there != 0 && (there > 0) == (clash > 0))
            near = middle;
        else
            far = middle;
    }
    /* It must not have come about by a clash further up. */
    bool is_ended = clash_with(solver, keys, far, node) == 0;
    const Node *next = infer_until(solver, NULL, &clash);
    return is_ended && (!next || next->order > node->order) ? far : 0;
}

/* Gives all the axes one size. If none ends the clash, they keep what they had. */
static bool resolve_with(const Solver *solver, Strings keys, const Node *node, int64_t clash)
{
    int64_t old[2] = {0};
    for (size_t i = 0; i < keys.count; i++) {
        if (size_in(&solver->given, keys.at[i]))
            return false;
        old[i] = size_in(&solver->plan->sizes, keys.at[i]);
    }
    int64_t start = old[0] ? old[0] : solver->length;
    /* A size of 1 comes last, since it broadcasts, and so ends many a clash for the wrong reason.
     */
    const int64_t ends[] = {LARGEST_GUESS, 2, 1};
    for (size_t i = 0; i < COUNT(ends); i++) {
        int64_t there = clash_with(solver, keys, ends[i], node);
        bool is_crossed = there == 0 || (there > 0) != (clash > 0);
        if (is_crossed && bisect(solver, keys, node, clash, start, ends[i]))
            return true;
    }
    for (size_t i = 0; i < keys.count; i++)
        set_size(&solver->plan->sizes, keys.at[i], old[i]);
    return false;
}

/* An image's height and width are tried together, so that it stays square. */
static bool resolve(const Solver *solver, const Node *node, int64_t clash)
{
    enum { IMAGE_RANK = 4 };
    EACH (value, solver->model->graph->inputs) {
        int rank = (*value)->type.rank;
        const char *keys[MAX_RANK] = {0};
        for (int axis = 0; axis < rank; axis++)
            keys[axis] =
                is_free(solver, *value, axis) ? axis_key(*value, axis, solver->arena) : NULL;
        if (rank >= IMAGE_RANK && keys[rank - 2] && keys[rank - 1] &&
            resolve_with(solver, (Strings){.at = keys + rank - 2, .count = 2}, node, clash))
            return true;
        for (int axis = 0; axis < rank; axis++)
            if (keys[axis] &&
                resolve_with(solver, (Strings){.at = keys + axis, .count = 1}, node, clash))
                return true;
    }
    return false;
}

void solve_sizes(Model *model, CallPlan *plan, int64_t length, Arena *arena)
{
    Solver solver = {
        .model = model, .plan = plan, .length = length, .given = {.arena = arena}, .arena = arena};
    bool has_free_axes = false;
    EACH (value, model->graph->inputs) {
        for (int axis = 0; axis < (*value)->type.rank; axis++) {
            if (!is_free(&solver, *value, axis))
                continue;
            const char *key = axis_key(*value, axis, arena);
            set_size(&solver.given, key, size_in(&plan->sizes, key));
            has_free_axes = true;
        }
    }
    if (!has_free_axes)
        return;
    for (int round = 0; round < MOST_CLASHES; round++) {
        int64_t clash = 0;
        const Node *node = infer_until(&solver, NULL, &clash);
        if (!node || !resolve(&solver, node, clash))
            break;
    }
    infer_shapes(model);
}
