/* What a rewrite says of itself: its text, its JSON, and the files of --report and --html. */
#pragma once

#include "job/job.h"
#include "report/run.h"

/* Fails if a report would take the place of the input, the result, or the other report. */
MUST_CHECK bool check_report_names(Job *job, const Run *run, const Model *model);
MUST_CHECK bool give_reports(Job *job, const Run *run);
/* After a failed commit, whose cause is in job->err: corrects the file of --report, which said that
 * the model was written. */
void retract_report(Job *job, Run *run);
