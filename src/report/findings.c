#include "report/findings.h"

#include "base/text.h"

#include <inttypes.h>

/* ---- For people ---- */

static const char *describe_quantile(double quantile, Arena *arena)
{
    return quantile < 1 ? arena_printf(arena, " for %.0f%% of the tokens", 100 * quantile) : "";
}

static Section describe_trials(const Verification *verification, Arena *arena)
{
    Section section = {
        .title = "Verification",
        .lead = arena_printf(arena, "ONNX Runtime %s ran the second model against the first",
                             verification->runtime_version),
        .headings = {"trial", "provider", "how"}};
    EACH (trial, verification->trials) {
        const char *how = trial->skipped ? arena_printf(arena, "not run: %s", trial->skipped)
                                         : arena_printf(arena, "%s; the tolerance is %.1e%s, %s",
                                                        trial->description, trial->tolerance,
                                                        describe_quantile(trial->quantile, arena),
                                                        trial->tolerance_reason);
        PUSH(arena, &section.rows, (SectionRow){.cells = {trial->name, trial->provider, how}});
    }
    return section;
}

static SectionRow describe_scenario(const Verification *verification, size_t index, Arena *arena)
{
    Finding overall = overall_finding(verification, index);
    SectionRow row = {.cells = {verification->scenarios.at[index]},
                      .is_failure = overall.status == DIFFERS};
    if (overall.status == SKIPPED) {
        row.cells[1] = arena_printf(arena, "skipped: %s", overall.reason);
        return row;
    }
    int column = 1;
    row.cells[column++] = row.is_failure ? "DIFFERS" : "same";
    EACH (trial, verification->trials) {
        const Finding *finding = trial->findings ? &trial->findings[index] : NULL;
        if (finding)
            row.cells[column++] =
                finding->status == SKIPPED ? "-" : arena_printf(arena, "%.1e", finding->error);
    }
    if (row.is_failure && overall.worst)
        row.cells[column] = arena_printf(arena, "in %s", overall.worst);
    return row;
}

static Section describe_scenarios(const Verification *verification, Arena *arena)
{
    Section section = {.title = "Scenarios",
                       .lead = "the relative error in each trial",
                       .headings = {"scenario", "result"}};
    int column = cell_count(section.headings);
    EACH (trial, verification->trials)
        if (trial->findings)
            section.headings[column++] = trial->name;
    for (size_t i = 0; i < verification->scenarios.count; i++) {
        PUSH(arena, &section.rows, describe_scenario(verification, i, arena));
        if (section.rows.at[i].is_failure)
            section.headings[column] = "";
    }
    return section;
}

/* The JSON has them all. */
static void add_remark_rows(Section *section, Remarks remarks, bool are_failures, Arena *arena)
{
    enum { MOST_SHOWN = 12 };
    for (size_t i = 0; i < MIN(remarks.count, MOST_SHOWN); i++)
        PUSH(arena, &section->rows,
             (SectionRow){.cells = {remarks.at[i].subject, remarks.at[i].text},
                          .is_failure = are_failures});
    if (remarks.count > MOST_SHOWN)
        PUSH(arena, &section->rows,
             (SectionRow){
                 .cells = {arena_printf(arena, "and %zu more", remarks.count - MOST_SHOWN)}});
}

static Section describe_weights(const WeightCheck *check, Arena *arena)
{
    Section section = {.title = "Weights", .headings = {"weight", "fault"}};
    const char *found = arena_printf(arena, "%zu of %zu matrices were found in both models",
                                     check->found, check->matrices);
    if (check->faults.count)
        section.lead = arena_printf(arena, "%s; rounding does NOT explain these", found);
    else if (check->worst)
        section.lead = arena_printf(arena, "%s; rounding changed them by at most %.2g%%, in %s",
                                    found, 100 * check->worst_error, check->worst);
    else
        section.lead =
            arena_printf(arena, "%s%s", found, check->found ? ", with equal values" : "");
    if (check->found < check->matrices && !check->faults.count)
        section.lead = arena_printf(arena, "%s; only the trials judge the rest", section.lead);
    add_remark_rows(&section, check->faults, !check->passes, arena);
    return section;
}

static void add_figure(Section *section, const char *name, const char *value, Arena *arena)
{
    PUSH(arena, &section->rows, (SectionRow){.cells = {name, value}});
}

static Section describe_quality(const Quality *quality, Arena *arena)
{
    Section section = {.title = "Quality", .headings = {"measure", "value"}};
    if (quality->unmeasured) {
        section.lead = arena_printf(arena, "not measured: %s", quality->unmeasured);
        return section;
    }
    section.lead =
        arena_printf(arena, "on %" PRId64 " tokens %s, in the trial \"%s\"", quality->tokens,
                     quality->text ? arena_printf(arena, "of '%s'", quality->text)
                                   : "that the first model sampled",
                     quality->trial);
    const char *gate = quality->max_kl < 0
                           ? ""
                           : arena_printf(arena, "; %s --max-kl %g",
                                          quality->passes ? "within" : "ABOVE", quality->max_kl);
    add_figure(&section, "KL divergence",
               arena_printf(arena, "%.3g on average, and %.3g at most%s", quality->kl,
                            quality->worst_kl, gate),
               arena);
    section.rows.at[0].is_failure = !quality->passes;
    if (quality->fault)
        PUSH(arena, &section.rows,
             (SectionRow){.cells = {"DIFFERS", quality->fault}, .is_failure = true});
    add_figure(&section, "top-1 agreement", arena_printf(arena, "%.1f%%", 100 * quality->top1),
               arena);
    add_figure(&section, "perplexity",
               arena_printf(arena, "%.4g for the first model, and %.4g for the second",
                            quality->perplexity[0], quality->perplexity[1]),
               arena);
    return section;
}

Sections describe_verification(const Verification *verification, Arena *arena)
{
    Sections sections = {0};
    PUSH(arena, &sections, describe_trials(verification, arena));
    PUSH(arena, &sections, describe_scenarios(verification, arena));
    if (verification->uncompared.count) {
        Section outputs = {.title = "Outputs that were not compared",
                           .headings = {"output", "why"}};
        add_remark_rows(&outputs, verification->uncompared, false, arena);
        PUSH(arena, &sections, outputs);
    }
    if (verification->weights.matrices || verification->weights.faults.count)
        PUSH(arena, &sections, describe_weights(&verification->weights, arena));
    PUSH(arena, &sections, describe_quality(&verification->quality, arena));
    return sections;
}

void print_verification(Buffer *out, const Verification *verification)
{
    Arena arena = {0};
    print_sections(out, describe_verification(verification, &arena));
    arena_free(&arena);
}

/* ---- For programs ---- */

static void add_finding(cJSON *list, const char *name, Finding finding)
{
    static const char *const statuses[] = {
        [SAME] = "same", [DIFFERS] = "differs", [SKIPPED] = "skipped"};
    cJSON *item = add_item(list);
    add_text(item, "name", name);
    add_text(item, "status", statuses[finding.status]);
    if (finding.status == SKIPPED) {
        add_text(item, "reason", finding.reason);
    } else {
        cJSON_AddNumberToObject(item, "error", finding.error);
        add_text(item, "worst", finding.worst);
    }
}

static void add_trial(cJSON *item, const Trial *trial, Strings scenarios)
{
    add_text(item, "name", trial->name);
    add_text(item, "provider", trial->provider);
    add_text(item, "not_run", trial->skipped);
    cJSON_AddNumberToObject(item, "tolerance", trial->tolerance);
    cJSON_AddNumberToObject(item, "quantile", trial->quantile);
    cJSON *list = cJSON_AddArrayToObject(item, "scenarios");
    for (size_t i = 0; trial->findings && i < scenarios.count; i++)
        add_finding(list, scenarios.at[i], trial->findings[i]);
}

static void add_remarks(cJSON *parent, const char *key, Remarks remarks)
{
    cJSON *list = cJSON_AddArrayToObject(parent, key);
    EACH (remark, remarks) {
        cJSON *item = add_item(list);
        add_text(item, "name", remark->subject);
        add_text(item, "reason", remark->text);
    }
}

static void add_weights(cJSON *item, const WeightCheck *check)
{
    cJSON_AddBoolToObject(item, "ok", check->passes);
    cJSON_AddNumberToObject(item, "matrices", (double)check->matrices);
    cJSON_AddNumberToObject(item, "found", (double)check->found);
    cJSON_AddNumberToObject(item, "error", check->worst_error);
    add_text(item, "worst", check->worst);
    add_remarks(item, "faults", check->faults);
}

static void add_quality(cJSON *parent, const Quality *quality)
{
    if (quality->unmeasured) {
        cJSON_AddNullToObject(parent, "quality");
        return;
    }
    cJSON *item = cJSON_AddObjectToObject(parent, "quality");
    cJSON_AddBoolToObject(item, "ok", quality->passes);
    add_text(item, "text", quality->text);
    add_text(item, "trial", quality->trial);
    cJSON_AddNumberToObject(item, "tokens", (double)quality->tokens);
    cJSON_AddNumberToObject(item, "kl", quality->kl);
    cJSON_AddNumberToObject(item, "worst_kl", quality->worst_kl);
    cJSON_AddNumberToObject(item, "top1", quality->top1);
    add_pair(item, "perplexity", quality->perplexity[0], quality->perplexity[1]);
}

void add_verification(cJSON *parent, const Verification *verification)
{
    cJSON_AddBoolToObject(parent, "same", verification->agrees);
    add_text(parent, "runtime", verification->runtime_version);
    cJSON_AddNumberToObject(parent, "tolerance", verification->trials.at[0].tolerance);
    cJSON *scenarios = cJSON_AddArrayToObject(parent, "scenarios");
    for (size_t i = 0; i < verification->scenarios.count; i++)
        add_finding(scenarios, verification->scenarios.at[i], overall_finding(verification, i));
    cJSON *trials = cJSON_AddArrayToObject(parent, "trials");
    EACH (trial, verification->trials)
        add_trial(add_item(trials), trial, verification->scenarios);
    add_remarks(parent, "uncompared", verification->uncompared);
    add_weights(cJSON_AddObjectToObject(parent, "weights"), &verification->weights);
    add_quality(parent, &verification->quality);
    add_texts(parent, "warnings", verification->warnings);
}
