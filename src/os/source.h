/* An open file that holds weights. It stays open until the result is written, so that renaming
 * another file over it changes nothing. */
#pragma once

#include "base/error.h"
#include "os/file.h"

typedef struct Source {
    const char *path;
    Descriptor fd;
    FileStatus status; /* as it was when opened */
    bool is_data_file; /* not the model file itself */
} Source;

/* Opens a regular file. The message does not repeat the path. */
MUST_CHECK bool source_open(Source *source, const char *path, Error *err);
MUST_CHECK bool source_read(const Source *source, void *bytes, size_t size, uint64_t offset,
                            Error *err);
/* Fails if the file was written to since it was opened. */
MUST_CHECK bool source_check_unchanged(const Source *source, Error *err);
/* It may be closed already. */
void source_close(Source *source);
