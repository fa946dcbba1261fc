#include "report/page.h"

#include "base/text.h"
#include "report/changes.h"
#include "report/drawing.h"
#include "report/explanation.h"
#include "report/quantized.h"

#include <stdlib.h>

static const char head[] =
    "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src "
    "'unsafe-inline'\">\n"
    "<style>\n"
    ":root { color-scheme: light dark; --line: #8886; --before: #d1242f; --after: #1a9147 }\n"
    "body { font: 15px/1.45 system-ui, sans-serif; max-width: 75rem; margin: 1.5rem auto; padding: "
    "0 1rem }\n"
    "h1 { font-size: 1.3rem } h2 { font-size: 1.1rem; margin-top: 1.6rem } h3 { font-size: 1rem; "
    "margin: 0 }\n"
    "h1, h3, td { overflow-wrap: anywhere }\n"
    "table { border-collapse: collapse } th { text-align: left }\n"
    "th, td { padding: .15rem 1.5rem .15rem 0; border-bottom: 1px solid var(--line) }\n"
    "section { border: 1px solid var(--line); border-radius: 6px; padding: .7rem 1rem; margin: "
    ".8rem 0 }\n"
    ".sides { display: grid; grid-template-columns: 1fr 1fr; gap: 1rem } .sides > div { min-width: "
    "0 }\n"
    ".before { --side: var(--before) } .after { --side: var(--after) }\n"
    "summary, pre.before, pre.after { color: var(--side) } summary { cursor: pointer }\n"
    "pre { overflow-x: auto; font-size: 12px; margin: .3rem 0 }\n"
    "svg { display: block; margin: .4rem auto; max-width: 100%; height: auto; font: 11px monospace "
    "}\n"
    "rect { fill: color-mix(in srgb, var(--side) 14%, Canvas); stroke: var(--side) }\n"
    "text { fill: CanvasText; text-anchor: middle } path { fill: none; stroke: #888 }\n"
    ".failure { color: var(--before); font-weight: 600 } .success { color: var(--after); "
    "font-weight: 600 }\n"
    "td:first-child { overflow-wrap: break-word } .table { overflow-x: auto }\n"
    "</style>\n";

static void print_element(Buffer *out, const char *tag, const char *text)
{
    buffer_printf(out, "<%s>", tag);
    print_escaped(out, text);
    buffer_printf(out, "</%.*s>\n", (int)strcspn(tag, " "), tag);
}

static void print_cells(Buffer *out, const char *tag, const char *const cells[4])
{
    buffer_printf(out, "<tr>\n");
    for (int i = 0; i < 4; i++)
        print_element(out, tag, cells[i]);
    buffer_printf(out, "</tr>\n");
}

static const char *number(Arena *arena, size_t count)
{
    return arena_printf(arena, "%zu", count);
}

static void print_passes(Buffer *out, Arena *arena, const Ledger *ledger)
{
    Buffer reasons = {0};
    buffer_printf(out, "<h2>Passes</h2>\n<table id=\"passes\">\n");
    print_cells(out, "th",
                (const char *[]){"Pass", "Applied", "Already in the input", "Not applied"});
    EACH (each, ledger->tallies) {
        const Tally *tally = *each;
        if (tally->taken || tally->already || tally->left.count)
            print_cells(out, "td",
                        (const char *[]){tally->pass, number(arena, tally->taken),
                                         number(arena, tally->already),
                                         number(arena, tally->left.count)});
        print_explanation(&reasons, tally);
    }
    buffer_printf(out, "</table>\n");
    if (reasons.size)
        print_element(out, "pre", buffer_finish(&reasons, arena));
    if (ledger->assumptions.count)
        buffer_printf(out, "<details><summary>When you call this model</summary><ul>\n");
    EACH (assumption, ledger->assumptions)
        print_element(out, "li",
                      arena_printf(arena, "%s%s", assumption->text,
                                   assumption->is_guarded ? " The model checks this." : ""));
    buffer_printf(out, "%s", ledger->assumptions.count ? "</ul></details>\n" : "");
}

static void print_change(Buffer *out, Arena *arena, const Change *change)
{
    buffer_printf(out, "<section>\n");
    print_element(out, "h3", change_title(arena, change));
    buffer_printf(out, "<div class=\"sides\">\n");
    for (int side = BEFORE; side < SIDES; side++) {
        Lines lines = change->lines[side];
        Strings texts = {0};
        EACH (line, lines)
            PUSH(arena, &texts, line->text);
        buffer_printf(out, "<div class=\"%s\"><details><summary>%s: %zu node%s</summary>\n",
                      side ? "after" : "before", side ? "After" : "Before", lines.count,
                      plural(lines.count));
        print_element(out, "pre", join(arena, texts, "\n"));
        buffer_printf(out, "</details>\n");
        draw_lines(out, lines);
        buffer_printf(out, "</div>\n");
    }
    buffer_printf(out, "</div>\n</section>\n");
}

static void print_weights(Buffer *out, Arena *arena, const Diff *diff)
{
    buffer_printf(out, "<h2>Changed weights</h2>\n<table id=\"weights\">\n");
    print_cells(out, "th", (const char *[]){"Change", "Count", "Types", "Which"});
    EACH (change, diff->weights)
        print_cells(out, "td",
                    (const char *[]){fate_name((*change)->fate), number(arena, (*change)->count),
                                     weight_change_types(arena, *change),
                                     weight_change_subject(arena, *change)});
    buffer_printf(out, "</table>\n");
}

static size_t nodes_in(const Change *change)
{
    return change->count * (change->lines[BEFORE].count + change->lines[AFTER].count);
}

static int by_importance(const void *a, const void *b)
{
    const Change *left = *(const Change *const *)a, *right = *(const Change *const *)b;
    return nodes_in(left) != nodes_in(right) ? nodes_in(left) < nodes_in(right) ? 1 : -1
                                             : strcmp(left->node, right->node);
}

static void print_section_row(Buffer *out, const char *tag, const char *const cells[MOST_COLUMNS],
                              int columns, Arena *arena)
{
    for (int i = 0, count = cell_count(cells); i < count; i++) {
        bool spans = i + 1 == count && count < columns;
        print_element(out, spans ? arena_printf(arena, "%s colspan=\"%d\"", tag, columns - i) : tag,
                      printable(arena, cells[i]));
    }
    buffer_printf(out, "</tr>\n");
}

static void print_section(Buffer *out, Arena *arena, const Section *section)
{
    print_element(out, "h2", section->title);
    if (section->lead)
        print_element(out, "p", printable(arena, as_sentence(arena, section->lead)));
    if (!section->rows.count)
        return;
    int columns = cell_count(section->headings);
    buffer_printf(out, "<div class=\"table\"><table>\n<tr>\n");
    print_section_row(out, "th", section->headings, columns, arena);
    EACH (row, section->rows) {
        buffer_printf(out, "<tr%s>\n", row->is_failure ? " class=\"failure\"" : "");
        print_section_row(out, "td", row->cells, columns, arena);
    }
    buffer_printf(out, "</table></div>\n");
}

static void print_changes(Buffer *out, Arena *arena, const Diff *diff)
{
    const Side *before = &diff->sides[BEFORE], *after = &diff->sides[AFTER];
    if (before->interface.count || after->interface.count)
        buffer_printf(out, "<h2>Interface</h2>\n");
    EACH (line, before->interface)
        print_element(out, "pre class=\"before\"", arena_printf(arena, "- %s", *line));
    EACH (line, after->interface)
        print_element(out, "pre class=\"after\"", arena_printf(arena, "+ %s", *line));
    const Change **changes =
        arena_copy(arena, diff->changes.at, diff->changes.count, sizeof(Change *));
    qsort(changes, diff->changes.count, sizeof(Change *), by_importance);
    buffer_printf(out, "%s", diff->changes.count ? "<h2>Changes, largest first</h2>\n" : "");
    for (size_t i = 0; i < diff->changes.count; i++)
        print_change(out, arena, changes[i]);
    if (diff->weights.count)
        print_weights(out, arena, diff);
}

static const char *describe_totals(Arena *arena, const Diff *diff)
{
    const Side *before = &diff->sides[BEFORE], *after = &diff->sides[AFTER];
    return arena_printf(arena, "From %zu to %zu nodes, and from %s to %s of weights.",
                        before->nodes, after->nodes, format_size(arena, before->weight_bytes),
                        format_size(arena, after->weight_bytes));
}

void print_html(Buffer *out, const Page *page)
{
    Arena arena = {0};
    const char *title = printable(&arena, arena_printf(&arena, "%s \xe2\x86\x92 %s",
                                                       page->paths[BEFORE], page->paths[AFTER]));
    buffer_printf(out, "%s", head);
    print_element(out, "title", title);
    print_element(out, "h1", title);
    bool is_failure;
    const char *verdict = page_verdict(page, &is_failure);
    if (verdict)
        print_element(out, is_failure ? "p class=\"failure\"" : "p class=\"success\"", verdict);
    if (page->diff && (page->run || !diff_is_empty(page->diff)))
        print_element(out, "p",
                      diff_is_empty(page->diff) ? "The models are the same."
                                                : describe_totals(&arena, page->diff));
    Sections sections = page_sections(page, &arena);
    EACH (section, sections)
        print_section(out, &arena, section);
    if (page->run)
        print_passes(out, &arena, page->run->ledger);
    if (page->run && page->run->ledger->quantized.count) {
        Section weights = describe_quantized(page->run->ledger, &arena);
        print_section(out, &arena, &weights);
    }
    if (page->diff)
        print_changes(out, &arena, page->diff);
    buffer_printf(out, "</html>\n");
    arena_free(&arena);
}
