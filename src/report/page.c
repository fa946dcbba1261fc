#include "report/page.h"

#include "report/findings.h"

const char *page_verdict(const Page *page, bool *is_failure)
{
    *is_failure = page->run ? page->run->failures.count > 0
                            : page->verification && !page->verification->agrees;
    if (page->run && *is_failure)
        return "A check failed, so no model was written.";
    if (page->run)
        return page->run->gates.count ? "All checks passed." : NULL;
    if (page->verification)
        return *is_failure ? "The second model failed verification."
                           : "The second model passed verification.";
    return diff_is_empty(page->diff) ? "The models are the same." : NULL;
}

static Section describe_gates(const Run *run, Arena *arena)
{
    Section section = {.title = "Checks", .headings = {"check", "result"}};
    EACH (gate, run->gates)
        PUSH(arena, &section.rows,
             (SectionRow){.cells = {gate->option,
                                    gate->failure ? arena_printf(arena, "FAILED: %s", gate->failure)
                                                  : "passed"},
                          .is_failure = gate->failure != NULL});
    return section;
}

static void add_warning_rows(Section *section, Strings warnings, Arena *arena)
{
    EACH (warning, warnings)
        PUSH(arena, &section->rows, (SectionRow){.cells = {*warning}});
}

Sections page_sections(const Page *page, Arena *arena)
{
    Sections sections = {0};
    if (page->run && page->run->gates.count)
        PUSH(arena, &sections, describe_gates(page->run, arena));
    Section warnings = {.title = "Warnings", .headings = {"warning"}};
    if (page->run)
        add_warning_rows(&warnings, page->run->ledger->warnings, arena);
    if (page->verification)
        add_warning_rows(&warnings, page->verification->warnings, arena);
    if (warnings.rows.count)
        PUSH(arena, &sections, warnings);
    Sections verification =
        page->verification ? describe_verification(page->verification, arena) : (Sections){0};
    EACH (section, verification)
        PUSH(arena, &sections, *section);
    return sections;
}
