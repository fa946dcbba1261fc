#include "job/settings.h"

#include "job/config.h"
#include "job/kv_scales.h"
#include "os/path.h"
#include "os/thread.h"
#include "passes/passes.h"

static void warn_of_idle_options(const Options *options, const Model *model,
                                 const Settings *settings, Ledger *ledger)
{
    bool is_static = settings->cache_layout == CACHE_STATIC;
    if (settings->target.version < OLDEST_RUNTIME)
        add_warning(ledger, "rewrite has no data on ONNX Runtime before %s, so little is fused",
                    format_version(&ledger->arena, OLDEST_RUNTIME));
    if (options->padding == PADDING_OPTION_ANY && is_static)
        add_warning(ledger, "--padding any is ignored: static-cache needs padding on the right");
    if (options->max_seq_len && !options->names_folder && !is_static &&
        !lets_run(&options->selection, "gqa"))
        add_warning(ledger, "--max-seq-len is ignored: neither gqa nor static-cache runs");
    bool has_integers = false;
    EACH_FORMAT (format)
        has_integers |= format->kind == AFFINE && asks_for_format(settings, format);
    if (options->is_symmetric && !has_integers)
        add_warning(ledger, "--symmetric is ignored: only the integer formats have zero points");
    if (options->accuracy_level != BEST_ACCURACY_LEVEL && !has_integers)
        add_warning(ledger, "--accuracy-level is ignored: only the integer formats have one");
    if (options->link_weights && model->sources.count <= 1)
        add_warning(ledger, "--link-weights is ignored: the model has no data file");
}

/* A faulty config.json is an error only if a pass comes to need the length. */
static void take_max_seq_len_from_config(const char *folder, Arena *arena, Settings *settings)
{
    Error *trouble = NEW(arena, Error, 1);
    if (!read_context_length(folder, &settings->max_seq_len, trouble))
        settings->max_seq_len_trouble = trouble;
}

static void take_encodings(const Options *options, Arena *arena, Settings *settings)
{
    settings->encoding = make_encoding(options->format, options->block_size, options->is_symmetric);
    EACH (given, options->quantize_as) {
        QuantizeRule rule = *given;
        int64_t block = rule.encoding.block ? rule.encoding.block : options->block_size;
        rule.encoding = make_encoding(rule.encoding.format, block, options->is_symmetric);
        PUSH(arena, &settings->quantize_rules, rule);
    }
    EACH (glob, options->quantize_exclude)
        PUSH(arena, &settings->quantize_rules,
             (QuantizeRule){.option = "--quantize-exclude", .selector = *glob});
}

bool make_settings(const Job *job, const Model *model, Target target, Ledger *ledger,
                   Settings *settings, Error *err)
{
    const Options *options = &job->options;
    const Selection *selection = &options->selection;
    bool is_static = selects_feature(selection, "static-cache");
    *settings = (Settings){
        .target = target,
        .is_version_given = options->ort_version != 0,
        .dtype = lets_run(selection, "dtype") ? options->dtype : NO_DTYPE,
        .keeps_io_types = options->keeps_io_types,
        .dtype_exclude = options->dtype_exclude,
        .is_block_size_given = options->block_size != 0,
        .accuracy_level = options->accuracy_level,
        .cache_layout = is_static ? CACHE_STATIC : CACHE_AS_EXPORTED,
        .pads_right = options->padding == PADDING_OPTION_RIGHT || is_static,
        .max_seq_len = options->max_seq_len,
        .workers = workers_for(options),
    };
    if (lets_run(selection, "quantize"))
        take_encodings(options, &ledger->arena, settings);
    EACH (name, selection->features)
        if (lets_run(selection, *name))
            settings->opted_in[find_pass(*name)->needs] = true;
    if (!options->max_seq_len)
        take_max_seq_len_from_config(job->part ? job->part->configuration
                                               : path_folder(&ledger->arena, model->path),
                                     &ledger->arena, settings);
    if (options->scale_file) {
        settings->kv_scales = read_kv_scales(options->scale_file, &ledger->arena, err);
        if (!settings->kv_scales)
            return false;
    }
    warn_of_idle_options(options, model, settings, ledger);
    return true;
}

Workers workers_for(const Options *options)
{
    return (Workers){.threads = options->threads ? (int)options->threads : os_processors()};
}
