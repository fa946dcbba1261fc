/* What a pass works with. A pass finds the model sorted and typed, and may leave it neither. */
#pragma once

#include "engine/exclusions.h"
#include "engine/settings.h"
#include "ir/edit.h"
#include "quant/quantize.h"
#include "target/needs.h"

typedef struct Rewriter {
    Model *model;
    const Settings *settings;
    Exclusions *exclusions;
    bool is_insisted_on; /* the pass was named in --only */
    bool is_required;    /* it was named in --require */
    Arena *arena;        /* freed when the stage ends */
    void *state;         /* what the pass leaves for its own later stages; no other pass sees it */
    Node *root;          /* the node being rewritten; new nodes go before it */
    const char *scope;   /* of new nodes' names; NULL for the root's */
    int layer;           /* that refusals are about */
    Error *err;

    /* The engine's own. A pass reports through the functions below, and reads nothing back. */
    struct Ledger *ledger;
    struct Tally *tally;
    Map shared;      /* see engine/build.h */
    bool has_failed; /* see succeeds() */
    bool is_failure_a_consequence;
} Rewriter;

/* False on bad input or I/O, with rw->err set. */
typedef bool PassFunction(Rewriter *rw);

/* Rewrites rw->root or leaves it. Returns whether that counts as a candidate taken. */
typedef bool Rule(Rewriter *rw);
/* Offers every node to the rule, in order. Reports those that it takes, and returns how many. */
size_t apply_rule(Rewriter *rw, Rule *rule);
/* Reports candidates that a pass took without apply_rule(). */
void count_taken(Rewriter *rw, size_t count);
/* Passes on the outcome of a call that fills rw->err, such as one that reads a weight. If it is
 * false, no more nodes are offered and the pass fails. */
bool succeeds(Rewriter *rw, bool ok);

/* Records why rw->root is left as it is. Always false. */
bool decline(Rewriter *rw, const char *format, ...) PRINTF(2, 3);
/* The same, where the cause is an earlier pass's refusal, which the user has been told of. */
bool decline_as_consequence(Rewriter *rw, const char *reason);
/* Fails, where the cause is a refusal of the pass that this one builds on. Its reason is added. */
bool fail_as_consequence(Rewriter *rw, const char *reason);
/* Records a part of rw->root that is left, though the rest is taken. */
void add_remark(Rewriter *rw, const char *format, ...) PRINTF(2, 3);
/* A remark about a weight, an input or an output, which the summary lists on its own. */
void add_notice(Rewriter *rw, const char *name, const char *format, ...) PRINTF(3, 4);
/* Adds to the last refusal what would help. Always false. */
bool suggest(Rewriter *rw, const char *format, ...) PRINTF(2, 3);
/* Records that rw->root is as the pass would make it. Always false. */
bool already_done(Rewriter *rw);
/* Records that the pass does not apply to this model at all. Its later stages do not run. */
void stand_down(Rewriter *rw, const char *reason);

/* A warning fails the run under --strict. Repeats are ignored. */
void warn_user(Rewriter *rw, const char *format, ...) PRINTF(2, 3);
/* Warns with `what`, followed by the reason and the suggestion of the last decline(). */
void warn_of_refusal(Rewriter *rw, const char *what);
/* Tells the user how best to load the result. */
void advise(Rewriter *rw, const char *text);
/* Records a kind of call that the input accepted and the result does not, as an instruction to the
 * caller. Repeats are ignored. */
void assume(Rewriter *rw, const char *id, const char *format, ...) PRINTF(3, 4);
/* Records that the result refuses a call that breaks an assumption. `text` replaces its
 * instruction, unless it is NULL. */
void report_guarded(Rewriter *rw, const char *id, const char *text);
/* Records that it refuses by giving NaN, and not by an error. */
void report_guard_gives_nan(Rewriter *rw);
/* Asks for a weight's rounding error to be reported, once it has been written. */
void report_quantized(Rewriter *rw, const Quantized *quantized);
/* For a feature that found nothing to take: warns with its first refusal, else with `otherwise`. */
void warn_if_fruitless(Rewriter *rw, const char *otherwise);

/* Whether the target has the capability; declines if not. */
bool supports(Rewriter *rw, Capability capability, Dtype dtype);
bool supports_all(Rewriter *rw, Needs needs);
/* The same, and whether making it pays there. --require waives that. */
bool gains_from(Rewriter *rw, Capability capability, Dtype dtype);
/* Whether the target has a capability that does not show in the result, such as an accuracy. If so,
 * the release that brought it becomes the oldest that the result is for. */
bool rely_on(Rewriter *rw, Capability capability, Dtype dtype);
/* Whether the target takes a tensor of this size; declines if not. */
bool fits_target(Rewriter *rw, uint64_t size);

static inline int64_t opset_of(const Rewriter *rw)
{
    return model_opset(rw->model, "");
}

/* Makes all readers of `old` read `replacement`, and erases what that leaves unread. A replacement
 * that nothing reads yet takes the old name. Always true. */
bool replace(Value *old, Value *replacement);
/* The same for each output of a node that is read. */
void replace_results(Node *node, Value *const *replacements, size_t count);
