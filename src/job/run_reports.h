/* What a rewrite says of itself: its text, its JSON, and the files of --report and --html. */
#pragma once

#include "job/job.h"
#include "report/run.h"

/* Fails if a report would take the place of the input, the result, or the other report. */
MUST_CHECK bool check_report_names(Job *job, const Run *run, const Model *model);
MUST_CHECK bool give_reports(Job *job, const Run *run);
/* Prints the text or the job's JSON, and writes the file of --report. Frees the text. */
MUST_CHECK bool deliver_reports(Job *job, Buffer *text);
/* After a failed commit: corrects the file of --report, which said that the model was written.
 * Deletes the document. */
void retract_report(Job *job, cJSON *document);
