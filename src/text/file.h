/* Reading a whole text file that a person or a script wrote. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* At most 16 MiB. The file may be a pipe. The caller frees `text` whatever the outcome. */
MUST_CHECK bool read_text_file(const char *path, Buffer *text, Error *err);
