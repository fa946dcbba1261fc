/* cmocka, and models to test on. These functions fail the running test instead of returning an
 * error. */
#pragma once

#include "ir/ir.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

/* base/error.h has a `fail` of its own, which tests do not need. */
#undef fail
#include <cmocka.h>

/* As cmocka's fail_msg(), but the compiler knows that it does not return. */
_Noreturn void fail_test(const char *format, ...) PRINTF(1, 2);

/* A name in a folder that is this process's own. Whoever makes the file removes it. */
const char *scratch_path(Arena *arena, const char *name);
char *read_file(Arena *arena, const char *path);
void write_file(const char *path, const void *bytes, size_t size);

/* Through read_model(), whose outcome this returns. */
Model *read_bytes(const void *bytes, size_t size, Error *err);
Model *model_of(const char *text);
const char *text_of(Arena *arena, const Model *model);
/* Also with the elements that print_model() leaves out, up to 4096 for a tensor. */
const char *full_text_of(Arena *arena, const Model *model);

/* In any graph of the model. */
Value *value_named(const Model *model, const char *name);

/* Shows the lines from the first that differs. */
void assert_same_text(const char *what, const char *expected, const char *actual);

/* A test whose *state is an empty Arena. */
#define TEST(function) cmocka_unit_test_setup_teardown(function, open_arena, close_arena)
int open_arena(void **state);
int close_arena(void **state);

/* Bytes without a pattern, the same in every run of the program. */
char *noise(Arena *arena, size_t size);
