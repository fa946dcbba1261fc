#include "report/summary.h"

#include "base/map.h"
#include "base/text.h"
#include "quant/quantize.h"
#include "report/phrases.h"

static const char how_to_register[] =
    "\nThe result loads only with librewrite_ops.so. A build has it in build/kernels, and after "
    "pip\n"
    "install onnx_rewrite.library_path() gives its PATH. Register it with the session's options:\n"
    "  Python  options.register_custom_ops_library(PATH)\n"
    "  C       api->RegisterCustomOpsLibrary_V2(options, PATH)\n"
    "  genai   \"custom_ops_library\" in model.decoder.session_options of genai_config.json\n";

static void print_tally(Buffer *out, Arena *arena, const Tally *tally)
{
    size_t done = tally->taken + tally->already, all = done + tally->left.count;
    /* Work that came done is news only where the question is "how many layers". */
    if (tally->idle ||
        !(tally->taken || tally->left.count || (all && equals(tally->unit, "layers"))))
        return;
    const char *already =
        tally->already ? arena_printf(arena, " (%zu already)", tally->already) : "";
    if (tally->left.count || equals(tally->unit, "layers"))
        print_row(out, tally->pass, "%zu of %zu %s%s", done, all, tally->unit, already);
    else
        print_row(out, tally->pass, "%zu %.*s%s%s", done, (int)strlen(tally->unit) - 1, tally->unit,
                  plural(done), already);
}

static void print_errors(Buffer *out, const Ledger *ledger)
{
    const Quantized *worst = NULL;
    double sum = 0;
    EACH (weight, ledger->quantized) {
        worst = !worst || quantization_error(*weight) > quantization_error(worst) ? *weight : worst;
        sum += quantization_error(*weight);
    }
    if (worst && sum >= 0)
        print_row(out, "weight error", "%.2g%% on average; %.2g%% in '%s'",
                  100 * sum / (double)ledger->quantized.count, 100 * quantization_error(worst),
                  worst->name);
}

void print_summary(Buffer *out, const Run *run)
{
    Arena arena = {0};
    const Ledger *ledger = run->ledger;
    if (run->obstacle)
        print_row(out, "target", "%s (%s), which %s", run->target.provider->name,
                  run->target_reason, run->obstacle);
    else
        print_row(out, "target", "%s (%s), ONNX Runtime %s or later", run->target.provider->name,
                  run->target_reason, format_version(&arena, run->minimum_version));
    size_t left = ledger->opaque.count, partly = 0;
    EACH (tally, ledger->tallies) {
        print_tally(out, &arena, *tally);
        left += (*tally)->left.count;
        EACH (remark, (*tally)->remarks) {
            if (remark->is_notice)
                print_row(out, "", "%s", remark->reason);
            else
                partly++;
        }
    }
    print_errors(out, ledger);
    if (left)
        print_row(out, "left", "%zu candidate%s; --explain says why", left, plural(left));
    if (partly)
        print_row(out, "left in part", "%zu candidate%s; --explain says why", partly,
                  plural(partly));
    print_row(out, "nodes", "%zu -> %zu", run->nodes_before, run->nodes_after);
    print_row(out, "size", "%s -> %s", format_size(&arena, run->bytes_before),
              format_size(&arena, run->bytes_after));
    EACH (file, run->outputs)
        print_row(out,
                  file != run->outputs.at ? ""
                  : run->is_dry           ? "would write"
                                          : "wrote",
                  "%s", file->path);
    EACH (path, run->linked)
        print_row(out, path == run->linked.at ? "depends on" : "", "%s", *path);

    if (run->needs_ops_library)
        buffer_printf(out, "%s", how_to_register);
    if (ledger->assumptions.count)
        buffer_printf(out, "\nThe fused attention accepts less than the export did (--skip gqa "
                           "keeps everything):\n");
    EACH (assumption, ledger->assumptions)
        buffer_printf(out, "  - %s\n", assumption->text);
    arena_free(&arena);
}

typedef struct Group {
    const Refusal *first;
    size_t count;
    VEC(int) layers;
} Group;

/* A name is quoted after a space, which tells it from an apostrophe. */
static const char *without_names(Arena *arena, const char *reason)
{
    Buffer out = {0};
    for (const char *c = reason; *c; c++) {
        const char *close =
            *c == '\'' && (c == reason || c[-1] == ' ') ? strchr(c + 1, '\'') : NULL;
        buffer_append(&out, c, 1);
        c = close ? close : c;
    }
    return buffer_finish(&out, arena);
}

static void print_groups(Buffer *out, Arena *arena, const char *pass, const char *verb,
                         Refusals refusals)
{
    Map by_reason = {.arena = arena};
    VEC(Group *) groups = {0};
    EACH (refusal, refusals) {
        /* Each notice names something of its own. */
        void **slot =
            map_name_slot(&by_reason, refusal->is_notice ? refusal->reason
                                                         : without_names(arena, refusal->reason));
        if (!*slot)
            PUSH(arena, &groups,
                 *slot = arena_copy(arena, &(Group){.first = refusal}, 1, sizeof(Group)));
        Group *group = *slot;
        group->count++;
        if (refusal->layer != NO_LAYER)
            PUSH(arena, &group->layers, refusal->layer);
    }
    EACH (each, groups) {
        const Group *group = *each;
        buffer_printf(out, "%s %s ", pass, verb);
        if (group->layers.count)
            buffer_printf(out, "%s, at ",
                          format_layers(arena, group->layers.at, group->layers.count));
        buffer_printf(out, "'%s'", printable(arena, group->first->node));
        if (group->count > 1)
            buffer_printf(out, " and %zu more", group->count - 1);
        buffer_printf(out, ":\n    %s\n", printable(arena, group->first->reason));
        if (group->first->help)
            buffer_printf(out, "    try %s\n", printable(arena, group->first->help));
    }
}

void print_explanation(Buffer *out, const Tally *tally)
{
    Arena arena = {0};
    print_groups(out, &arena, tally->pass, "left", tally->left);
    print_groups(out, &arena, tally->pass, "left part of", tally->remarks);
    arena_free(&arena);
}

void print_opaque_nodes(Buffer *out, const Ledger *ledger)
{
    Arena arena = {0};
    print_groups(out, &arena, "every pass", "left", ledger->opaque);
    arena_free(&arena);
}
