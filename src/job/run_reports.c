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

static bool output_text(Job *job, const Run *run)
{
    const Options *options = &job->options;
    Buffer out = {0};
    if (options->diff)
        print_diff(&out, run->diff, job->client.shows_colour);
    if (!options->quiet && !run->failures.count) {
        start_section(&out);
        print_summary(&out, run);
        if (!options->explain)
            print_pointer_to_explain(&out, run->ledger);
    }
    if (options->explain) {
        start_section(&out);
        print_all_explanations(&out, run->ledger);
    }
    if (run->verification && (!options->quiet || run->failures.count)) {
        start_section(&out);
        print_verification(&out, run->verification);
    }
    return job_output(job, &out);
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
    if (!write_pages(options, &page, &job->err))
        return false;
    if (options->needs_json)
        job_set_json(job, record_run(run));
    if (options->report && !reports_to_file(options))
        return job_output_json(job);
    /* The report comes after all else that can fail, since it says that the model was written. */
    return output_text(job, run) &&
           (!options->report || write_side_file(options->report, &job->results.json, &job->err));
}

void retract_report(Job *job, Run *run)
{
    if (!reports_to_file(&job->options))
        return;
    run->is_dry = true;
    PUSH(&job->arena, &run->failures, job->err.message);
    job_set_json(job, record_run(run));
    Error second;
    if (!write_side_file(job->options.report, &job->results.json, &second))
        job_tell(job, REWRITE_MESSAGE_ERROR, second.message);
}
