/* The weights that a run quantized. */
#pragma once

#include "engine/ledger.h"
#include "report/section.h"

#include <cJSON.h>

/* "int4", or "int4 (118) and int8 (3)". */
const char *describe_formats(const Ledger *ledger, Arena *arena);
/* A row for each weight. */
Section describe_quantized(const Ledger *ledger, Arena *arena);
void add_quantized(cJSON *document, const Ledger *ledger);
