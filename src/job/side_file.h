/* The files of --report, --html, --markdown and --save-statistics. */
#pragma once

#include "job/job.h"
#include "report/page.h"

typedef struct SideFile {
    const char *option;
    const char *path; /* NULL if it is not asked for, or is to be printed */
} SideFile;

typedef struct SideFiles {
    SideFile at[4];
    size_t count;
} SideFiles;

SideFiles side_files_of(const Options *options);

/* Fails if two have one name, or if one is a file that the job reads or holds the weights of
 * another model. */
MUST_CHECK bool check_side_files(const Options *options, const Model *model, Error *err);

MUST_CHECK bool write_side_file(const char *path, const Buffer *text, Error *err);
/* Those of --html and --markdown that are asked for. */
MUST_CHECK bool write_pages(Job *job, const Page *page);
