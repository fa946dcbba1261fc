#include "target/rows.h"

#include "base/text.h"

static void apply_to_provider(Provider *provider, const Row *row, RowKind kind)
{
    Version *since = provider->since[row->capability];
    Version *slow_from = provider->slow_from[row->capability];
    for (Dtype dtype = 0; dtype < DTYPE_COUNT; dtype++) {
        if (!has_dtype(row->dtypes, dtype))
            continue;
        switch (kind) {
        case GRANT: since[dtype] = row->release; break;
        case LIMIT: since[dtype] = MAX(since[dtype], row->release); break;
        case COST: slow_from[dtype] = row->release; break;
        }
    }
}

static void apply_row(Table *table, const Row *row, RowKind kind)
{
    Strings names = split_words(table->arena, row->providers, " ");
    EACH (name, names)
        apply_to_provider(find_or_add_provider(table, *name), row, kind);
}

void apply_rows(Table *table, const Row *rows, size_t count, RowKind kind)
{
    for (size_t i = 0; i < count; i++)
        apply_row(table, &rows[i], kind);
}
