/* The files of --report and --html. */
#pragma once

#include "base/buffer.h"
#include "diff/diff.h"
#include "engine/ledger.h"

/* Fails if `path` is a file of the model, or holds the weights of another. */
MUST_CHECK bool check_side_file(const char *path, const Model *model, Error *err);

MUST_CHECK bool write_side_file(const char *path, const Buffer *text, Error *err);
/* The page of --html. The ledger may be NULL. */
MUST_CHECK bool write_page(const char *path, const Diff *diff, const Ledger *ledger, Error *err);
