#include "report/record.h"

#include "report/changes.h"
#include "report/findings.h"
#include "report/quantized.h"

static void add_refusals(cJSON *parent, const char *key, Refusals refusals)
{
    cJSON *list = cJSON_AddArrayToObject(parent, key);
    EACH (refusal, refusals) {
        cJSON *item = add_item(list);
        add_text(item, "node", refusal->node);
        cJSON_AddItemToObject(item, "layer",
                              refusal->layer == NO_LAYER ? cJSON_CreateNull()
                                                         : cJSON_CreateNumber(refusal->layer));
        add_text(item, "reason", refusal->reason);
        add_text(item, "help", refusal->help);
    }
}

static void add_ledger(cJSON *document, const Ledger *ledger)
{
    cJSON *passes = cJSON_AddArrayToObject(document, "passes");
    EACH (each, ledger->tallies) {
        const Tally *tally = *each;
        cJSON *item = add_item(passes);
        add_text(item, "name", tally->pass);
        add_text(item, "not_run", tally->idle);
        cJSON_AddNumberToObject(item, "taken", (double)tally->taken);
        cJSON_AddNumberToObject(item, "already", (double)tally->already);
        cJSON_AddNumberToObject(item, "left", (double)tally->left.count);
        add_refusals(item, "reasons", tally->left);
        add_refusals(item, "remarks", tally->remarks);
    }
    add_refusals(document, "opaque", ledger->opaque);
    cJSON *assumptions = cJSON_AddArrayToObject(document, "assumptions");
    EACH (assumption, ledger->assumptions) {
        cJSON *item = add_item(assumptions);
        add_text(item, "id", assumption->id);
        add_text(item, "text", assumption->text);
        cJSON_AddBoolToObject(item, "guarded", assumption->is_guarded);
    }
    add_quantized(document, ledger);
    add_texts(document, "advice", ledger->advice);
    add_texts(document, "warnings", ledger->warnings);
}

static void add_calibration(cJSON *item, const CalibrationOutcome *outcome)
{
    cJSON_AddBoolToObject(item, "used", outcome->is_used);
    cJSON_AddNumberToObject(item, "tokens", (double)outcome->tokens);
    add_text(item, "measure", outcome->is_kl ? "kl" : "squared error");
    cJSON_AddNumberToObject(item, "plain", outcome->plain);
    cJSON_AddNumberToObject(item, "calibrated", outcome->calibrated);
}

cJSON *record_run(const Run *run)
{
    Arena arena = {0};
    cJSON *document = new_document();
    cJSON_AddBoolToObject(document, "ok", !run->failures.count);
    add_texts(document, "failures", run->failures);
    add_text(document, "input", run->input);
    cJSON_AddBoolToObject(document, "written", !run->is_dry);
    cJSON *files = cJSON_AddArrayToObject(document, "files");
    EACH (file, run->outputs) {
        cJSON *item = add_item(files);
        add_text(item, "path", file->path);
        cJSON_AddNumberToObject(item, "bytes", (double)file->size);
    }
    add_texts(document, "depends_on", run->linked);
    add_text(document, "ep", run->target.provider->name);
    add_text(document, "ort_version", format_version(&arena, run->target.version));
    add_text(document, "min_ort_version", format_version(&arena, run->minimum_version));
    cJSON_AddBoolToObject(document, "needs_ops_library", run->needs_ops_library);
    add_pair(document, "nodes", (double)run->nodes_before, (double)run->nodes_after);
    add_pair(document, "bytes", (double)run->bytes_before, (double)run->bytes_after);
    add_ledger(document, run->ledger);
    if (run->calibration)
        add_calibration(cJSON_AddObjectToObject(document, "calibration"), run->calibration);
    if (run->verification)
        add_verification(cJSON_AddObjectToObject(document, "verify"), run->verification);
    if (run->diff)
        add_diff(cJSON_AddObjectToObject(document, "diff"), run->diff);
    arena_free(&arena);
    return document;
}
