#include "job/run_reports.h"

#include "job/side_file.h"
#include "os/path.h"
#include "report/changes.h"
#include "report/explanation.h"
#include "report/findings.h"
#include "report/html.h"
#include "report/record.h"
#include "report/summary.h"

static bool check_report_name(Job *job, const char *path, const Run *run, const Model *model)
{
    if (!path)
        return true;
    if (!check_side_file(path, model, &job->err))
        return false;
    EACH (file, run->outputs)
        if (path_replaces(&job->arena, file->path, path))
            return fail(&job->err, "%s: is named for the result and for a report", path);
    return true;
}

bool check_report_names(Job *job, const Run *run, const Model *model)
{
    const char *report = job->options.report, *html = job->options.html;
    if (report && html && path_replaces(&job->arena, report, html))
        return fail(&job->err, "%s: is named for both --report and --html", html);
    return check_report_name(job, report, run, model) && check_report_name(job, html, run, model);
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
    if (options->html && !write_page(options->html, run->diff, run->ledger, &job->err))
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
