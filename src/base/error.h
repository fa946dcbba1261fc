/* Bad input and failed I/O: a function returns false or NULL and fills its trailing Error. */
#pragma once

#include "base/arena.h"

#include <stdbool.h>

#define MUST_CHECK __attribute__((warn_unused_result))

typedef struct Error {
    char message[1024];
} Error;

void error_set(Error *err, const char *format, ...) PRINTF(2, 3);
void error_prefix(Error *err, const char *format, ...) PRINTF(2, 3);

/* `return fail(err, ...)` states the cause; `return fail_in(err, ...)` puts "context: " before the
 * cause that a callee stated. Both are false. */
#define fail(...) (error_set(__VA_ARGS__), false)
#define fail_in(...) (error_prefix(__VA_ARGS__), false)
