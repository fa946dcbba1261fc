/* What the passes did, what they left and why. Everything in it outlives the passes. */
#pragma once

#include "schema/release.h"

#include <stdbool.h>

enum { NO_LAYER = -1 };

typedef struct Refusal {
    const char *node, *reason;
    const char *help; /* an option that would change the outcome, or NULL */
    int layer;
    bool is_notice;      /* a remark that is never grouped with others */
    bool is_consequence; /* of an earlier pass's refusal, so the summary does not repeat it */
} Refusal;
typedef VEC(Refusal) Refusals;

typedef struct Tally {
    const char *pass, *unit;
    const char *outcome; /* see Pass */
    bool shows_net_nodes;
    int64_t net_nodes_removed; /* kept only if it is shown */
    const char *idle;          /* why the pass did not run, or NULL */
    size_t taken, already;
    Refusals left;
    Refusals remarks; /* about candidates that were taken in part */
} Tally;

/* An input that the rewritten model no longer accepts. */
typedef struct Assumption {
    const char *id, *text;
    const char *pass; /* that made it, or NULL */
    bool is_guarded;  /* the result refuses a call that breaks it; see model/guard.h */
} Assumption;

typedef struct Ledger {
    Arena arena;
    VEC(Tally *) tallies;
    VEC(Assumption) assumptions;
    bool guard_gives_nan; /* in place of an error */
    Strings warnings;
    Strings advice;            /* on how to load the result */
    Refusals opaque;           /* nodes that no pass may touch; see ir/classify.h */
    Version relied_on_release; /* the result loads on older ones, but a pass counted on this one */
    VEC(const struct Quantized *) quantized; /* their errors are known once they are written */
} Ledger;

Tally *find_tally(const Ledger *ledger, const char *pass);
/* Repeats are ignored, here and in add_assumption(). */
void add_warning(Ledger *ledger, const char *format, ...) PRINTF(2, 3);
/* The assumption's strings must live as long as the ledger. */
void add_assumption(Ledger *ledger, Assumption assumption);
