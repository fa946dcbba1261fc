/* A size: a polynomial with integer coefficients over symbols, each of which stands for a size
 * that is not known until the model runs. What cannot be expressed is "unknown", which equals
 * nothing, not even itself. */
#pragma once

#include "base/arena.h"

#include <stdbool.h>
#include <stdint.h>

/* What a symbol means in a decoder. */
typedef enum SizeRole { NO_ROLE, ROLE_BATCH, ROLE_SEQUENCE, ROLE_PAST, ROLE_COUNT } SizeRole;

typedef struct Symbol {
    uint32_t id;
    SizeRole role;
    struct Value *input; /* the graph input that has this size on `axis`, if any does */
    int axis;
} Symbol;

enum { MAX_FACTORS = 3, MAX_TERMS = 4 };

typedef struct Term {
    int64_t coefficient;
    const Symbol *factors[MAX_FACTORS]; /* by id, then NULL */
} Term;

typedef struct Terms {
    Arena *arena;
    int count; /* 0 only in the unknown size */
    Term at[];
} Terms;

typedef struct Dim {
    int64_t constant;
    const Terms *terms; /* NULL in a plain number */
} Dim;

static inline Dim dim_of(int64_t number)
{
    return (Dim){.constant = number, .terms = NULL};
}

static inline bool dim_is_number(Dim dim)
{
    return !dim.terms;
}

static inline bool dim_is(Dim dim, int64_t number)
{
    return !dim.terms && dim.constant == number;
}

static inline bool dim_is_unknown(Dim dim)
{
    return dim.terms && dim.terms->count == 0;
}

Dim dim_unknown(void);
Dim dim_symbol(Arena *arena, Symbol symbol);

Dim dim_add(Dim a, Dim b);
Dim dim_sub(Dim a, Dim b);
Dim dim_mul(Dim a, Dim b);
/* Unknown unless `b` divides `a` exactly. */
Dim dim_div(Dim a, Dim b);
Dim dims_product(const Dim *dims, int count);

/* These are true only if it is so for every value of the symbols. */
bool dim_equal(Dim a, Dim b);
bool dims_equal(const Dim *a, const Dim *b, int count);
bool dim_at_most(Dim a, Dim b);

/* Whether every symbol in it is a size of a graph input. */
bool dim_comes_from_inputs(Dim dim);
/* Its value, given a size for each role. False if it has a symbol without a role. */
bool dim_evaluate(Dim dim, const int64_t sizes[ROLE_COUNT], int64_t *value);

/* Appends bytes that are the same exactly for equal sizes. */
struct Buffer;
void dim_append_key(struct Buffer *key, Dim dim);
