#include "job/run_reports.h"

#include "job/side_file.h"
#include "os/path.h"
#include "report/changes.h"
#include "report/explanation.h"
#include "report/findings.h"
#include "report/record.h"
#include "report/summary.h"

bool check_report_names(Job *job, const Run *run, const Model *model)
{
    if (!check_side_files(&job->options, model, &job->err))
        return false;
    SideFiles reports = side_files_of(&job->options);
    for (const SideFile *report = reports.at; report < reports.at + reports.count; report++)
        EACH (file, run->outputs)
            if (report->path && path_replaces(&job->arena, file->path, report->path))
                return fail(&job->err, "%s: is named for the result and for a report",
                            report->path);
    return true;
}

static void start_section(Buffer *out)
{
    if (out->size)
        buffer_printf(out, "\n");
}

static void print_all_explanations(Buffer *out, const Ledger *ledger)
{
    size_t size_before = out->size;
    EACH (tally, ledger->tallies)
        print_explanation(out, *tally);
    print_opaque_nodes(out, ledger);
    if (out->size == size_before)
        buffer_printf(out, "Every pass was applied wherever it found its pattern.\n");
}

static void print_run(const Job *job, const Run *run, Buffer *out)
{
    const Options *options = &job->options;
    if (options->diff)
        print_diff(out, run->diff, job->client.shows_colour);
    if (!options->quiet && !run->failures.count) {
        start_section(out);
        print_summary(out, run);
        if (!options->explain)
            print_pointer_to_explain(out, run->ledger);
    }
    if (options->explain) {
        start_section(out);
        print_all_explanations(out, run->ledger);
    }
    if (run->verification && (!options->quiet || run->failures.count)) {
        start_section(out);
        print_verification(out, run->verification);
    }
}

static bool reports_to_file(const Options *options)
{
    return options->report && !equals(options->report, "-");
}

bool give_reports(Job *job, const Run *run)
{
    const Options *options = &job->options;
    Page page = {.paths = {run->input, run->outputs.at[0].path},
                 .run = run,
                 .diff = run->diff,
                 .verification = run->verification};
    if (!write_pages(job, &page))
        return false;
    if (options->needs_json)
        job_set_json(job, record_run(run));
    Buffer text = {0};
    print_run(job, run, &text);
    return job->part ? job_output(job, &text) : deliver_reports(job, &text);
}

bool deliver_reports(Job *job, Buffer *text)
{
    const Options *options = &job->options;
    if (options->json || (options->report && !reports_to_file(options))) {
        buffer_free(text);
        return job_output_json(job);
    }
    /* The report comes after all else that can fail, since it says that the model was written. */
    return job_output(job, text) &&
           (!options->report || write_side_file(options->report, &job->results.json, &job->err));
}

void retract_report(Job *job, cJSON *document)
{
    if (!reports_to_file(&job->options) || job->part) {
        cJSON_Delete(document);
        return;
    }
    job_set_json(job, document);
    Error second;
    if (!write_side_file(job->options.report, &job->results.json, &second))
        job_tell(job, REWRITE_MESSAGE_ERROR, second.message);
}
