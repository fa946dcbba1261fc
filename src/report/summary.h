/* A rewrite, for people. */
#pragma once

#include "base/buffer.h"
#include "report/run.h"

void print_summary(Buffer *out, const Run *run);
/* A closing line, if --explain would say more than the summary did. */
void print_pointer_to_explain(Buffer *out, const Ledger *ledger);
