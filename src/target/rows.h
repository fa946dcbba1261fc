/* The short form in which capabilities are written by hand. */
#pragma once

#include "target/table.h"

enum {
    T32 = DTYPE_BIT(F32),
    T16 = DTYPE_BIT(F16),
    TB16 = DTYPE_BIT(BF16),
    FLOATS = T32 | T16 | TB16,
    ALL_FLOATS = FLOATS | DTYPE_BIT(F64),
};

typedef struct Row {
    const char *providers; /* separated by spaces */
    Capability capability;
    Dtypes dtypes;
    Version release; /* 0 for OLDEST_RUNTIME */
} Row;

/* A provider has it from the release on; lacks it before; or gains nothing by it from then on. */
typedef enum RowKind { GRANT, LIMIT, COST } RowKind;

/* A provider that the table lacks is added. */
void apply_rows(Table *table, const Row *rows, size_t count, RowKind kind);
