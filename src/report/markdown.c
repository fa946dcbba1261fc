/* A backslash does not keep a forge from turning @name, #12 or a URL into a link. Code does, so
 * whatever may hold someone's name is written as code. */
#include "report/page.h"

#include "base/text.h"
#include "report/changes.h"
#include "report/phrases.h"
#include "report/summary.h"

#include <ctype.h>

/* A comment on a pull request may have 65,536 characters. */
enum { LONGEST_DIFF = 40000 };

static void print_backticks(Buffer *out, const char *text, size_t least)
{
    size_t count = least;
    for (const char *run = strchr(text, '`'); run; run = strchr(run + strspn(run, "`"), '`'))
        count = MAX(count, strspn(run, "`") + 1);
    memset(buffer_extend(out, count), '`', count);
}

static bool is_plain(const char *text)
{
    for (const char *c = text; *c; c++) {
        bool opens_quote = *c == '\'' && (c == text || !isalpha((unsigned char)c[-1]));
        bool may_link = strchr(".:", *c) && c[1] && c[1] != ' ' && !isdigit((unsigned char)c[1]);
        if (opens_quote || may_link ||
            (!isalnum((unsigned char)*c) && !strchr(" ,.:;%()+-'\"", *c)))
            return false;
    }
    return true;
}

/* A table is cut into cells before code is looked for, so there a bar needs its backslash. */
static void print_code(Buffer *out, const char *text, bool is_in_table)
{
    print_backticks(out, text, 1);
    buffer_printf(out, " ");
    for (const char *c = text; *c; c++)
        buffer_printf(out, "%s%c", is_in_table && *c == '|' ? "\\" : "", *c);
    buffer_printf(out, " ");
    print_backticks(out, text, 1);
}

static void print_text(Buffer *out, const char *text, bool is_in_table, Arena *arena)
{
    if (is_plain(text))
        buffer_printf(out, "%s", text);
    else
        print_code(out, printable(arena, text), is_in_table);
}

/* `text` is printable, and ends with a line break. */
static void print_block(Buffer *out, const char *language, const char *text)
{
    enum { SHORTEST_FENCE = 3 };
    buffer_printf(out, "\n");
    print_backticks(out, text, SHORTEST_FENCE);
    buffer_printf(out, "%s\n%s", language, text);
    print_backticks(out, text, SHORTEST_FENCE);
    buffer_printf(out, "\n");
}

static void print_table_row(Buffer *out, const char *const cells[MOST_COLUMNS], int columns,
                            bool is_bold, Arena *arena)
{
    for (int i = 0; i < columns; i++) {
        const char *bold = is_bold && cells[i] && *cells[i] ? "**" : "";
        buffer_printf(out, "| %s", bold);
        print_text(out, cells[i] ? cells[i] : "", true, arena);
        buffer_printf(out, "%s ", bold);
    }
    buffer_printf(out, "|\n");
}

static void print_section(Buffer *out, const Section *section, Arena *arena)
{
    buffer_printf(out, "\n### %s\n", section->title);
    if (section->lead) {
        buffer_printf(out, "\n");
        print_text(out, as_sentence(arena, section->lead), false, arena);
        buffer_printf(out, "\n");
    }
    if (!section->rows.count)
        return;
    int columns = cell_count(section->headings);
    buffer_printf(out, "\n");
    print_table_row(out, section->headings, columns, false, arena);
    for (int i = 0; i < columns; i++)
        buffer_printf(out, "| --- ");
    buffer_printf(out, "|\n");
    EACH (row, section->rows)
        print_table_row(out, row->cells, columns, row->is_failure, arena);
}

static void print_changes(Buffer *out, const Diff *diff, Arena *arena)
{
    Buffer buffer = {0};
    print_diff(&buffer, diff, false);
    bool is_cut = buffer.size > LONGEST_DIFF;
    char *text = buffer_finish(&buffer, arena);
    if (is_cut) {
        text[LONGEST_DIFF] = '\0';
        strrchr(text, '\n')[1] = '\0';
    }
    buffer_printf(out, "\n### Changes\n");
    print_block(out, "diff", text);
    if (is_cut)
        buffer_printf(out, "\nThe diff is cut short here. `--html` shows all of it.\n");
}

void print_markdown(Buffer *out, const Page *page)
{
    Arena arena = {0};
    buffer_printf(out, "## ");
    print_code(out, printable(&arena, page->paths[BEFORE]), false);
    buffer_printf(out, " \xe2\x86\x92 ");
    print_code(out, printable(&arena, page->paths[AFTER]), false);
    buffer_printf(out, "\n");
    bool is_failure;
    const char *verdict = page_verdict(page, &is_failure);
    if (verdict)
        buffer_printf(out, "\n**%s**\n", verdict);
    if (page->run) {
        Buffer summary = {0};
        print_summary(&summary, page->run);
        buffer_printf(out, "\n### Summary\n");
        print_block(out, "text", buffer_finish(&summary, &arena));
    }
    Sections sections = page_sections(page, &arena);
    EACH (section, sections)
        print_section(out, section, &arena);
    if (page->diff && !diff_is_empty(page->diff))
        print_changes(out, page->diff, &arena);
    arena_free(&arena);
}
