/* The last check before a model is written: its types agree with the schemas and with what it
 * declares, the target runs every node, and opset and IR version suffice. A fault that the input
 * had too is a warning. Any other is ours, and an error. */
#pragma once

#include "engine/ledger.h"
#include "engine/settings.h"
#include "target/support.h"

/* What was wrong before any pass ran. */
typedef struct Baseline {
    Support support;
    size_t node_count, value_count;
    bool *is_faulty;          /* by node id */
    bool *is_misdeclared;     /* by value id */
    Dtypes dtypes;            /* of all values */
    Dtypes unrunnable_dtypes; /* those in which some node has no kernel */
} Baseline;

/* The model must be typed. */
Baseline take_baseline(const Model *model, Judge *judge);

/* Without --ort-version, nobody will run the result on a release that cannot load the input, and a
 * node that the input has may raise the minimum version. */
void fit_versions_to_input(Settings *settings, const Baseline *baseline);

/* Raises the IR version for the element types that passes brought in. */
void raise_ir_version(Model *model, const Baseline *baseline);

/* Fills *support with the oldest release that the result is right on. */
MUST_CHECK bool audit_result(const Model *model, const Baseline *baseline, const Settings *settings,
                             Judge *judge, Ledger *ledger, Support *support, Error *err);
