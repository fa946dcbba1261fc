/* A rewrite, for programs: the document of --report. */
#pragma once

#include "report/phrases.h"
#include "report/run.h"

cJSON *record_run(const Run *run);
