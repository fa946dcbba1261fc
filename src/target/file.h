/* The capability table as JSON: what `list eps --json` prints and `--ep-file` reads. */
#pragma once

#include "target/table.h"
#include "text/json.h"

/* The caller deletes it. */
cJSON *table_to_json(const Table *table);

/* The file's rows for a provider and capability take the place of the table's. */
MUST_CHECK bool read_table_file(Table *table, const char *path, Error *err);
