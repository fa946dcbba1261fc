#include "text/file.h"

#include "os/file.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum { READ_SIZE = 16 << 10, LARGEST_TEXT = 16 << 20 };

/* The file may have no end. */
bool read_text_file(const char *path, Buffer *text, Error *err)
{
    FILE *file = os_open_stream(path);
    if (!file)
        return fail(err, "%s: %s", path, strerror(errno));
    while (text->size <= LARGEST_TEXT && !feof(file) && !ferror(file)) {
        char block[READ_SIZE];
        size_t size = fread(block, 1, sizeof block, file);
        memcpy(buffer_extend(text, size), block, size);
    }
    int cause = ferror(file) ? errno : 0;
    fclose(file);
    if (cause)
        return fail(err, "%s: %s", path, strerror(cause));
    if (text->size > LARGEST_TEXT)
        return fail(err, "%s: is larger than the limit of 16 MiB", path);
    return strlen(text->bytes) == text->size ||
           fail(err, "%s: is not UTF-8 text; if it is UTF-16, save it as UTF-8", path);
}
