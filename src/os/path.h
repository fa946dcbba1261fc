/* File names, which are UTF-8 on Windows too. There a backslash separates as a slash does. */
#pragma once

#include "base/arena.h"

#include <stdbool.h>

/* The longest path that can be opened, in bytes. */
enum { LONGEST_PATH = 4096 };

/* "." if the path names no folder. */
const char *path_folder(Arena *arena, const char *path);
/* Empty if the path ends in a separator. */
const char *path_name(const char *path);
/* The same, but "b" for "a/b/". */
const char *path_last_name(Arena *arena, const char *path);
/* `extension` starts with its dot. Case is ignored. */
bool path_has_extension(const char *path, const char *extension);
/* Whether it starts at a root or a drive, and so cannot be joined to a folder. */
bool path_is_absolute(const char *path);
/* With a slash for every separator. */
const char *path_with_slashes(Arena *arena, const char *path);
const char *path_join(Arena *arena, const char *folder, const char *name);
/* Like path_join(), but an absolute `path` stays as it is. */
const char *path_resolve(Arena *arena, const char *folder, const char *path);
/* Absolute, without links, and with slashes. NULL, with errno set, if there is no such file. */
const char *path_real(Arena *arena, const char *path);
/* For real paths: what follows `folder` in `path`, or NULL if it is not under that folder. */
const char *path_under(const char *path, const char *folder);
/* Whether replacing the folder entry `path` changes what opening `opened` gives. */
bool path_replaces(Arena *arena, const char *path, const char *opened);
/* As the system's own functions take it, for another library: a string of wchar_t on Windows. */
const void *path_for_system(Arena *arena, const char *path);
