#include "report/findings.h"

#include "base/text.h"

Sections describe_verification(const Verification *verification, Arena *arena)
{
    Section section = {.title = "Verification",
                       .lead = arena_printf(arena, "Relative error on ONNX Runtime %s (CPU).",
                                            printable(arena, verification->runtime_version)),
                       .headings = {"scenario", "result", "error"}};
    EACH (finding, verification->findings) {
        SectionRow row = {.cells = {finding->scenario, finding->skipped},
                          .is_failure = !finding->agrees};
        if (!finding->skipped) {
            row.cells[1] = finding->agrees ? "same" : "DIFFERS";
            row.cells[2] = arena_printf(arena, "%.1e", finding->error);
        }
        PUSH(arena, &section.rows, row);
    }
    Sections sections = {0};
    PUSH(arena, &sections, section);
    return sections;
}

void print_verification(Buffer *out, const Verification *verification)
{
    Arena arena = {0};
    buffer_printf(out, "Relative error on ONNX Runtime %s (CPU); the tolerance is %.1e, %s:\n",
                  printable(&arena, verification->runtime_version), verification->tolerance,
                  verification->tolerance_reason);
    EACH (finding, verification->findings) {
        buffer_printf(out, "  %-23s", finding->scenario);
        if (finding->skipped)
            buffer_printf(out, "skipped: %s\n", finding->skipped);
        else if (finding->agrees)
            buffer_printf(out, "same     %.1e\n", finding->error);
        else
            buffer_printf(out, "DIFFERS  %.1e in %s\n", finding->error,
                          printable(&arena, finding->worst));
    }
    arena_free(&arena);
}

void add_verification(cJSON *parent, const Verification *verification)
{
    cJSON_AddBoolToObject(parent, "same", verification->agrees);
    add_text(parent, "runtime", verification->runtime_version);
    cJSON_AddNumberToObject(parent, "tolerance", verification->tolerance);
    cJSON *list = cJSON_AddArrayToObject(parent, "scenarios");
    EACH (finding, verification->findings) {
        cJSON *item = add_item(list);
        add_text(item, "name", finding->scenario);
        add_text(item, "status",
                 finding->skipped  ? "skipped"
                 : finding->agrees ? "same"
                                   : "differs");
        if (finding->skipped) {
            add_text(item, "reason", finding->skipped);
        } else {
            cJSON_AddNumberToObject(item, "error", finding->error);
            add_text(item, "worst", *finding->worst ? finding->worst : NULL);
        }
    }
}
