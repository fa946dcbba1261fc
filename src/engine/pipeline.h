/* Runs a table of passes. */
#pragma once

#include "base/text.h"
#include "engine/rewriter.h"

typedef struct Pass {
    const char *name;
    const char *summary; /* for `rewrite list` */
    const char *unit;    /* what it counts, as a plural that ends in s */
    /* Its row in a run's summary, such as "fused {count}". {count} becomes "5 norms"; {dtype},
     * {format} and {ep} become what the user chose. */
    const char *outcome;
    bool shows_net_nodes; /* {count} is how many nodes fewer it leaves, not how often it applied */
    int64_t min_opset;
    bool is_feature;              /* it runs only if asked for */
    Capability needs;             /* if it is a feature */
    const char *option;           /* that turns it on, if it is not a feature and not always on */
    const struct Pass *builds_on; /* the pass whose refusals explain why this one fails, or NULL */
} Pass;

/* A stage may go over the same nodes as an earlier one, and must not report them twice. */
typedef enum Look {
    FIRST_LOOK,
    /* Runs only if candidates were left. Its reasons for leaving them replace the earlier ones. */
    RETRY_REFUSED,
    /* Takes what has become a candidate since. The earlier reasons stand. */
    TAKE_NEWCOMERS,
} Look;

/* One run of a pass; a pass may have several. */
typedef struct Stage {
    const Pass
        *pass; /* NULL for an analysis, which runs whenever the graph has changed since the last */
    PassFunction *run;
    Look look;
} Stage;
typedef VEC(const Stage) Stages;

typedef struct Selection {
    Strings features, skip, only, require;
    Strings typed;     /* the options of passes that were given */
    bool checks_model; /* assert the model's invariants after every stage */
} Selection;

/* Whether neither --skip nor --only leaves a pass out. */
bool lets_run(const Selection *selection, const char *name);
/* Whether a feature is asked for, and not then left out. */
bool selects_feature(const Selection *selection, const char *name);

/* A pass may leave dead nodes, a wrong order and stale types. After this there are none. */
MUST_CHECK bool restore_invariants(Model *model, Error *err);

/* Takes and leaves the model sorted and typed. Leaves a tally for each pass in the ledger. */
MUST_CHECK bool run_pipeline(Stages stages, const Selection *selection, Model *model,
                             const Settings *settings, struct Ledger *ledger, Error *err);
/* The same, for work that the user is not told of. Sets *is_changed if a pass applies. */
MUST_CHECK bool run_unreported(Stages stages, Model *model, const Selection *selection,
                               const Settings *settings, bool *is_changed, Error *err);
