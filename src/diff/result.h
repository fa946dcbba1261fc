/* What differs between two models, ready to print. All text in it is printable. */
#pragma once

#include "diff/unmodelled.h"

enum { BEFORE, AFTER, SIDES };

static inline int other_side(int side)
{
    return side == BEFORE ? AFTER : BEFORE;
}

typedef VEC(int) Numbers;

/* A node of a change. Values are named within the change, so that layers read alike. */
typedef struct Line {
    const char *text, *op;
    Numbers sources; /* the lines of the same side that it reads */
} Line;
typedef VEC(Line) Lines;

/* A connected set of nodes that only one model has, with those that stand for them in the other. */
typedef struct Change {
    Lines lines[SIDES];
    const char *node; /* where it first occurs */
    size_t count;
    Numbers layers;
    Strings passes; /* if known */
} Change;

/* What became of a weight. */
typedef enum Fate {
    CHANGED,    /* it has other elements, as when it is converted or quantized */
    TRANSPOSED, /* it has the same elements in the other layout */
    PACKED,     /* several became one, as for packed QKV */
    UNPACKED,   /* one became several */
    SHARED,     /* it is gone, and an equal one stays */
    ADDED,
    REMOVED,
} Fate;

/* Weights of the same types with the same fate. */
typedef struct WeightChange {
    Fate fate;
    const char *types[SIDES], *name; /* the name is the first one's */
    size_t count;
    const char *role; /* of changed weights, if it is known */
    Numbers layers;   /* those that they are in, with a role */
} WeightChange;

typedef struct Side {
    const char *path;
    Strings interface; /* the lines of describe_model() that only this model has */
    size_t nodes, weights;
    size_t size_nodes; /* shape arithmetic that only this model has; changes show its results */
    uint64_t weight_bytes;
} Side;

typedef struct Diff {
    Side sides[SIDES];
    VEC(Change *) changes;
    VEC(WeightChange *) weights;
} Diff;

const char *fate_name(Fate fate);

/* Keeps the list sorted, and without repeats. */
void insert_number(Arena *arena, Numbers *numbers, int number);
