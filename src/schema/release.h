/* The releases of ONNX Runtime that the generated tables cover. */
#pragma once

#include "base/arena.h"

#include <stdbool.h>
#include <stdint.h>

/* A release, such that later ones compare greater. */
typedef int Version;
enum { VERSION_RADIX = 1000 }; /* both parts are below it */
#define VERSION(major, minor) ((major)*VERSION_RADIX + (minor))
enum {
    OLDEST_RUNTIME = VERSION(1, 24),
    UNRELEASED = VERSION(VERSION_RADIX - 1, 0), /* the newest ONNX standard, ahead of them all */
    NEVER = VERSION(VERSION_RADIX, 0),
};

typedef struct Release {
    Version version;
    int64_t newest_opset, newest_ir_version; /* that it loads */
} Release;
typedef VEC(const Release) Releases;

/* Oldest first, and without UNRELEASED. */
Releases known_releases(void);
Version newest_release(void);
/* The newest opset that ONNX has defined. */
int64_t newest_opset(void);

/* Reads "1.24" or "1.24.2". */
bool parse_version(const char *text, Version *version);
const char *format_version(Arena *arena, Version version);
