#include "target/rows.h"

#include "base/text.h"

static void apply_row(Table *table, const Row *row, RowKind kind)
{
    Version release = row->release ? row->release : OLDEST_RUNTIME;
    char *names = arena_printf(table->arena, "%s", row->providers);
    for (const char *name; (name = strsep(&names, " "));) {
        Provider *provider = find_provider(table, name);
        provider = provider ? provider : add_provider(table, name);
        for (Dtype dtype = 0; dtype < DTYPE_COUNT; dtype++) {
            Version *since = &provider->since[row->capability][dtype];
            if (!has_dtype(row->dtypes, dtype))
                continue;
            if (kind == COST)
                provider->slow_from[row->capability][dtype] = release;
            else
                *since = kind == GRANT ? release : MAX(*since, release);
        }
    }
}

void apply_rows(Table *table, const Row *rows, size_t count, RowKind kind)
{
    for (size_t i = 0; i < count; i++)
        apply_row(table, &rows[i], kind);
}
