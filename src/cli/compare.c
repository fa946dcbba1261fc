/* rewrite diff A.onnx B.onnx, and rewrite verify A.onnx B.onnx */
#include "cli/commands.h"

#include "cli/console.h"
#include "cli/side_file.h"
#include "report/changes.h"
#include "report/findings.h"
#include "report/html.h"

typedef Status Comparison(const Options *options, Model *a, Model *b, Arena *arena, Error *err);

static Status compare_files(const Options *options, Comparison *comparison, Error *err)
{
    Arena arena = {0};
    Model *a = open_model(options->operands.at[0], err),
          *b = a ? open_model(options->operands.at[1], err) : NULL;
    Status status = b ? comparison(options, a, b, &arena, err) : TROUBLE;
    model_free(a);
    model_free(b);
    arena_free(&arena);
    return status;
}

static Status compare_graphs(const Options *options, Model *a, Model *b, Arena *arena, Error *err)
{
    Workers workers = workers_for(options);
    Diff diff;
    if (!check_side_file(options->html, a, err) || !check_side_file(options->html, b, err) ||
        !diff_models(&(ModelPair){.a = a, .b = b, .workers = &workers, .err = err}, false, arena,
                     &diff))
        return TROUBLE;
    Buffer out = {0};
    if (options->html) {
        print_page(&out, &diff, NULL);
        if (!write_side_file(options->html, &out, err))
            return TROUBLE;
    }
    if (options->json) {
        cJSON *document = new_document();
        add_diff(document, &diff);
        append_json(&out, document);
    } else if (!options->quiet) {
        print_diff(&out, &diff, shows_colour(stdout));
    }
    return !print_result(&out, err) ? TROUBLE : diff_is_empty(&diff) ? DONE : CHECK_FAILED;
}

static Status compare_results(const Options *options, Model *a, Model *b, Arena *arena, Error *err)
{
    VerifyOptions settings = verify_options(options);
    Verification verification;
    if (!tidy_model(a, err) || !tidy_model(b, err) ||
        !verify_models((Subject[]){{a, a->path}, {b, b->path}}, &settings, arena, &verification,
                       err))
        return TROUBLE;
    Buffer out = {0};
    if (options->json) {
        cJSON *document = new_document();
        add_verification(document, &verification);
        append_json(&out, document);
    } else if (!options->quiet) {
        print_verification(&out, &verification);
    }
    return !print_result(&out, err) ? TROUBLE : verification.agrees ? DONE : CHECK_FAILED;
}

Status run_diff(const Options *options, const Table *table, Error *err)
{
    (void)table;
    return compare_files(options, compare_graphs, err);
}

Status run_verify(const Options *options, const Table *table, Error *err)
{
    (void)table;
    return compare_files(options, compare_results, err);
}
