/* A diff as one page that needs no network and runs no script. */
#pragma once

#include "base/buffer.h"
#include "diff/diff.h"
#include "engine/ledger.h"

/* With a ledger, the page has the table of passes. */
void print_page(Buffer *out, const Diff *diff, const Ledger *ledger);
