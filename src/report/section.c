#include "report/section.h"

#include "base/text.h"

/* A row's last cell may be as long as it likes. */
static void measure(const char *const cells[MOST_COLUMNS], int widths[MOST_COLUMNS], Arena *arena)
{
    for (int i = 0; i + 1 < cell_count(cells); i++)
        widths[i] = MAX(widths[i], (int)strlen(printable(arena, cells[i])));
}

static void print_cells(Buffer *out, const char *const cells[MOST_COLUMNS],
                        const int widths[MOST_COLUMNS], Arena *arena)
{
    int count = cell_count(cells);
    while (count > 0 && !*cells[count - 1])
        count--;
    for (int i = 0; i < count; i++)
        buffer_printf(out, "  %-*s", i + 1 < count ? widths[i] : 0, printable(arena, cells[i]));
    buffer_printf(out, "\n");
}

void print_sections(Buffer *out, Sections sections)
{
    Arena arena = {0};
    EACH (section, sections) {
        buffer_printf(out, "%s%s", section == sections.at ? "" : "\n", section->title);
        buffer_printf(out, "%s%s\n", section->lead ? ": " : "",
                      printable(&arena, section->lead ? section->lead : ""));
        int widths[MOST_COLUMNS] = {0};
        measure(section->headings, widths, &arena);
        EACH (row, section->rows)
            measure(row->cells, widths, &arena);
        if (section->rows.count && cell_count(section->headings) > 2)
            print_cells(out, section->headings, widths, &arena);
        EACH (row, section->rows)
            print_cells(out, row->cells, widths, &arena);
    }
    arena_free(&arena);
}
