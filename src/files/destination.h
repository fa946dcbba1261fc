/* Whether a result may take the names it is meant to have. */
#pragma once

#include "ir/ir.h"

/* Fails if writing `path`, and `data_path` unless that is NULL, would harm the input or another
 * model in their folder or above it. Replacing the input itself is allowed. */
MUST_CHECK bool check_destination(const Model *model, const char *path, const char *data_path,
                                  Error *err);

/* For each data file of the model, its location as seen from the folder of `path`; see Storage.
 * Fails if one does not lie under that folder. */
MUST_CHECK bool locate_data_files(const Model *model, const char *path, Map *links, Error *err);

/* Fails unless each data file's name still leads to the bytes that were read. */
MUST_CHECK bool check_data_files_stayed(const Model *model, Error *err);

/* Only Windows says no. `path` may be NULL. */
MUST_CHECK bool check_may_replace(const char *path, Error *err);
