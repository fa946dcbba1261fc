#include "base/error.h"

#include <stdio.h>
#include <string.h>

enum { LEAST_CONTEXT = 64 };

void error_set(Error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
}

void error_prefix(Error *err, const char *format, ...)
{
    /* When the two do not fit, it is the context that is cut, not the cause. */
    Error cause = *err;
    size_t room = sizeof err->message -
                  MIN(strlen(cause.message), sizeof err->message - LEAST_CONTEXT) - strlen(": ");
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, room, format, args);
    va_end(args);
    size_t used = strlen(err->message);
    size_t left = sizeof err->message - used;
    snprintf(err->message + used, left, ": %.*s", (int)(left - sizeof ": "), cause.message);
}
