/* A rewrite, for people. */
#pragma once

#include "base/buffer.h"
#include "report/run.h"

void print_summary(Buffer *out, const Run *run);

/* Why a pass left each candidate. Reasons that differ only in quoted names are given once. */
void print_explanation(Buffer *out, const Tally *tally);
/* The same for the nodes that no pass may touch. */
void print_opaque_nodes(Buffer *out, const Ledger *ledger);
