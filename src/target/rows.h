/* The short form in which capabilities are written by hand. */
#pragma once

#include "target/table.h"

/* Sets of element types. */
enum {
    IN_F32 = DTYPE_BIT(F32),
    IN_F16 = DTYPE_BIT(F16),
    IN_BF16 = DTYPE_BIT(BF16),
    FLOATS = IN_F32 | IN_F16 | IN_BF16,
    ALL_FLOATS = FLOATS | DTYPE_BIT(F64),
};

/* As a row's release: in every release that is supported. */
enum { ALWAYS = OLDEST_RUNTIME };

typedef struct Row {
    const char *providers; /* separated by spaces */
    Capability capability;
    Dtypes dtypes;
    Version release; /* see RowKind */
} Row;

typedef enum RowKind {
    GRANT, /* the providers have the capability from the release on */
    LIMIT, /* they lack it before the release, whatever was granted */
    COST,  /* from the release on, a fusion that makes it gains nothing */
} RowKind;

/* A provider that the table lacks is added. */
void apply_rows(Table *table, const Row *rows, size_t count, RowKind kind);
