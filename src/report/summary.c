#include "report/summary.h"

#include "os/shared_library.h"

#include "base/text.h"
#include "quant/quantize.h"
#include "report/explanation.h"
#include "report/phrases.h"
#include "report/quantized.h"

/* How many different reasons a pass gives in the summary. --explain has them all. */
enum { MOST_REASONS = 3 };

static const char how_to_register[] =
    "\nThe result loads only with librewrite_ops" LIBRARY_SUFFIX
    ". A build has it in build/kernels; after\n"
    "pip install, onnx_rewrite.library_path() gives its path. Register it in the session options:\n"
    "  Python  options.register_custom_ops_library(PATH)\n"
    "  C       api->RegisterCustomOpsLibrary_V2(options, PATH)\n"
    "  genai   \"custom_ops_library\" in model.decoder.session_options of genai_config.json\n";

/* The rows of one pass. Only the first has the label. */
typedef struct Rows {
    Buffer *out;
    Arena *arena;
    const char *label;
} Rows;

static void add_row(Rows *rows, const char *text)
{
    print_row(rows->out, rows->label, "%s", text);
    rows->label = "";
}

/* "1 norm", "5 norms" */
static const char *format_count(Arena *arena, size_t count, const char *unit)
{
    int singular_length = (int)strlen(unit) - 1;
    return arena_printf(arena, "%zu %.*s%s", count, singular_length, unit, plural(count));
}

/* Of layers the reader wants to know whether it was all of them. */
static bool counts_layers(const Tally *tally)
{
    return equals(tally->unit, "layers");
}

static const char *format_amount_done(Arena *arena, const Tally *tally)
{
    size_t done = tally->taken + tally->already;
    if (!counts_layers(tally))
        return format_count(arena, tally->taken, tally->unit);
    if (tally->left.count)
        return arena_printf(arena, "%zu of %zu layers", done, done + tally->left.count);
    if (done == 1)
        return "the only layer";
    return done == 2 ? "both layers" : arena_printf(arena, "all %zu layers", done);
}

/* `value` may be NULL if the text lacks the placeholder. */
static const char *substitute(Arena *arena, const char *text, const char *placeholder,
                              const char *value)
{
    const char *at = strstr(text, placeholder);
    if (!at)
        return text;
    return arena_printf(arena, "%.*s%s%s", (int)(at - text), text, value, at + strlen(placeholder));
}

/* What the pass did, or NULL if there is nothing to tell. */
static const char *describe_outcome(Arena *arena, const Run *run, const Tally *tally)
{
    const char *amount = format_amount_done(arena, tally);
    bool tells_already = tally->already && counts_layers(tally);
    if (!tally->taken)
        return tells_already ? arena_printf(arena, "already applied to %s", amount) : NULL;
    if (tally->shows_net_nodes) {
        if (tally->net_nodes_removed <= 0)
            return "simplified the graph";
        amount = format_count(arena, (size_t)tally->net_nodes_removed, "nodes");
    }
    const char *outcome = substitute(arena, tally->outcome, "{count}", amount);
    outcome = substitute(arena, outcome, "{ep}", run->target.provider->name);
    outcome = substitute(arena, outcome, "{dtype}", dtype_name(run->dtype));
    outcome = substitute(arena, outcome, "{format}", describe_formats(run->ledger, arena));
    if (tells_already)
        return arena_printf(arena, "%s (%zu already in the input)", outcome, tally->already);
    return outcome;
}

static const char *describe_refusals(Arena *arena, const RefusalGroup *group, const char *unit,
                                     bool is_whole_story)
{
    Buffer text = {0};
    buffer_printf(&text, "not applied");
    if (!is_whole_story && group->layers.count)
        buffer_printf(&text, " to %s", format_layers(arena, group->layers.at, group->layers.count));
    else if (!is_whole_story)
        buffer_printf(&text, " to %s", format_count(arena, group->count, unit));
    buffer_printf(&text, ": %s%s", group->names_differ ? "for example, " : "",
                  group->first->reason);
    if (group->first->help)
        buffer_printf(&text, "; try %s", group->first->help);
    return buffer_finish(&text, arena);
}

static void add_refusals(Rows *rows, Refusals refusals, const char *unit, bool is_any_done)
{
    RefusalGroups groups = group_refusals(rows->arena, refusals);
    bool is_whole_story = !is_any_done && groups.count == 1;
    size_t shown = 0, others = 0;
    EACH (each, groups) {
        const RefusalGroup *group = *each;
        if (group->first->is_consequence)
            continue;
        if (shown == MOST_REASONS) {
            others += group->count;
            continue;
        }
        add_row(rows, describe_refusals(rows->arena, group, unit, is_whole_story));
        shown++;
    }
    if (others)
        add_row(rows, arena_printf(rows->arena, "not applied to %s for other reasons",
                                   format_count(rows->arena, others, unit)));
}

static void add_remarks(Rows *rows, Refusals remarks)
{
    Arena *arena = rows->arena;
    RefusalGroups groups = group_refusals(arena, remarks);
    EACH (each, groups) {
        const RefusalGroup *group = *each;
        const char *text = group->first->reason;
        if (group->layers.count)
            text = arena_printf(arena, "in %s, %s",
                                format_layers(arena, group->layers.at, group->layers.count), text);
        else if (group->names_differ)
            text = arena_printf(arena, "%s (and %zu more like it)", text, group->count - 1);
        add_row(rows, text);
    }
}

static void print_pass(Buffer *out, Arena *arena, const Run *run, const Tally *tally)
{
    Rows rows = {.out = out, .arena = arena, .label = tally->pass};
    const char *outcome = tally->idle ? NULL : describe_outcome(arena, run, tally);
    if (outcome)
        add_row(&rows, outcome);
    add_refusals(&rows, tally->left, tally->unit, tally->taken || tally->already);
    add_remarks(&rows, tally->remarks);
}

static void print_target(Buffer *out, Arena *arena, const Run *run)
{
    const char *name = run->target.provider->name;
    if (run->obstacle)
        print_row(out, "target", "%s (%s), which %s", name, run->target_reason, run->obstacle);
    else if (run->target.version < OLDEST_RUNTIME)
        print_row(out, "target",
                  "%s (%s); made for ONNX Runtime %s, but checked only for %s or later", name,
                  run->target_reason, format_version(arena, run->target.version),
                  format_version(arena, run->minimum_version));
    else
        print_row(out, "target", "%s (%s); needs ONNX Runtime %s or later", name,
                  run->target_reason, format_version(arena, run->minimum_version));
}

static void print_quantization_error(Buffer *out, const Ledger *ledger)
{
    const Quantized *worst = NULL;
    double sum = 0;
    EACH (weight, ledger->quantized) {
        if (!worst || quantization_error(*weight) > quantization_error(worst))
            worst = *weight;
        sum += quantization_error(*weight);
    }
    if (worst && sum >= 0)
        print_row(out, "weight error",
                  "quantizing changed a weight by %.2g%% on average, and by at most %.2g%% ('%s')",
                  100 * sum / (double)ledger->quantized.count, 100 * quantization_error(worst),
                  worst->name);
}

static void print_calibration(Buffer *out, const CalibrationOutcome *outcome)
{
    print_row(out, "calibration", "%s %.3g, against %.3g with plain rounding%s",
              outcome->is_kl ? "KL divergence" : "squared relative error", outcome->calibrated,
              outcome->plain, outcome->is_used ? "" : ", which is therefore used");
}

static void print_files(Buffer *out, const Run *run)
{
    const char *verb = run->is_dry ? "would write" : "wrote";
    EACH (file, run->outputs)
        print_row(out, file == run->outputs.at ? verb : "", "%s", file->path);
    EACH (path, run->linked)
        print_row(out, path == run->linked.at ? "depends on" : "", "%s", *path);
}

/* The pass that made all the assumptions, or NULL. The guard only adds to another's. */
static const char *sole_assuming_pass(const Ledger *ledger)
{
    const char *pass = ledger->assumptions.at[0].pass;
    EACH (assumption, ledger->assumptions)
        if (!assumption->pass ||
            !(equals(assumption->pass, pass) || equals(assumption->pass, "guard")))
            return NULL;
    return pass;
}

static const char *guard_heading(const Ledger *ledger)
{
    return ledger->guard_gives_nan
               ? "The model checks these itself, and its outputs are NaN if a call breaks one:"
               : "The model checks these itself, and raises an error if a call breaks one:";
}

static void print_assumptions(Buffer *out, const Ledger *ledger)
{
    if (!ledger->assumptions.count)
        return;
    const char *pass = sole_assuming_pass(ledger);
    if (pass)
        buffer_printf(out, "\nWhen you call this model (--skip %s avoids these restrictions):\n",
                      pass);
    else
        buffer_printf(out, "\nWhen you call this model:\n");
    EACH (assumption, ledger->assumptions)
        if (!assumption->is_guarded)
            buffer_printf(out, "  - %s\n", assumption->text);
    const char *heading = guard_heading(ledger);
    EACH (assumption, ledger->assumptions) {
        if (!assumption->is_guarded)
            continue;
        if (heading)
            buffer_printf(out, "%s\n", heading);
        heading = NULL;
        buffer_printf(out, "  - %s\n", assumption->text);
    }
}

void print_summary(Buffer *out, const Run *run)
{
    Arena arena = {0};
    const Ledger *ledger = run->ledger;
    print_target(out, &arena, run);
    EACH (tally, ledger->tallies)
        print_pass(out, &arena, run, *tally);
    add_refusals(&(Rows){.out = out, .arena = &arena, .label = "all passes"}, ledger->opaque,
                 "nodes", true);
    print_quantization_error(out, ledger);
    if (run->calibration)
        print_calibration(out, run->calibration);
    print_row(out, "nodes", "%zu -> %zu", run->nodes_before, run->nodes_after);
    print_row(out, "size", "%s -> %s", format_size(&arena, run->bytes_before),
              format_size(&arena, run->bytes_after));
    if (!run->is_in_folder)
        print_files(out, run);
    if (run->needs_ops_library && !run->is_in_folder)
        buffer_printf(out, "%s", how_to_register);
    EACH (advice, ledger->advice)
        buffer_printf(out, "\n%s\n", *advice);
    print_assumptions(out, ledger);
    arena_free(&arena);
}

void print_pointer_to_explain(Buffer *out, const Ledger *ledger)
{
    size_t refusals = ledger->opaque.count;
    EACH (tally, ledger->tallies)
        refusals += (*tally)->left.count;
    if (refusals)
        buffer_printf(out, "\n--explain names the nodes to which a pass was not applied.\n");
}
