/* Patterns over the graph, written as nested compound literals:
 *
 *     Pat *x = ANY();
 *     if (!match(rw, OP(Mul, x, OP(Sigmoid, x))))
 *         return false;
 *     ... x->value ...
 *
 * A pattern is also its capture: after a match it holds its value and that value's producer, and
 * using it twice demands the same value twice. Commuting operands are tried both ways, and every
 * choice is undone if a later part fails. Attributes are for the rule to check.
 *
 * A literal dies with its block, so patterns cannot be returned; share fragments as macros. */
#pragma once

#include "engine/rewriter.h"

typedef enum PatKind { PAT_ANY, PAT_VARYING, PAT_SCALAR, PAT_NUMBER, PAT_OP, PAT_EITHER } PatKind;

typedef struct Pat {
    PatKind kind;
    Op op;

    struct Pat *const *args; /* the leading inputs, or the alternatives; then NULL */
    double number;           /* a scalar's, after a match */
    Value *value;
    Node *node;
} Pat;

#define PATS(...) ((Pat *const[]){__VA_ARGS__, NULL})
#define ANY() (&(Pat){.kind = PAT_ANY})
/* Any value but a constant. */
#define VARYING() (&(Pat){.kind = PAT_VARYING})
/* A constant of one element and at most one axis. */
#define SCALAR() (&(Pat){.kind = PAT_SCALAR})
/* Such a constant that is `n`, to the precision of its type. */
#define EQ(n) (&(Pat){.kind = PAT_NUMBER, .number = (n)})
#define OP(name, ...) (&(Pat){.kind = PAT_OP, .op = OP_##name, .args = PATS(__VA_ARGS__)})
#define EITHER(...) (&(Pat){.kind = PAT_EITHER, .args = PATS(__VA_ARGS__)})
/* `p` is expanded twice: pass a named pattern. */
#define MAYBE(name, p) EITHER(OP(name, p), p)

/* Matches the first output of rw->root. Declines if the root comes close and fails, or if the
 * result of a matched node is needed elsewhere. */
bool match(Rewriter *rw, Pat *pattern);
/* For a pattern whose near misses are another rule's candidates. */
bool match_exactly(Rewriter *rw, Pat *pattern);
