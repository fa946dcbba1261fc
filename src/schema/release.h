/* The releases of ONNX Runtime that the generated tables cover. */
#pragma once

#include "base/arena.h"

#include <stdbool.h>
#include <stdint.h>

/* A release, such that later ones compare greater. */
typedef int Version;
#define VERSION(major, minor) ((major)*1000 + (minor))
enum {
    OLDEST_RUNTIME = VERSION(1, 24),
    UNRELEASED = VERSION(999, 0), /* stands for the newest ONNX standard, which is ahead of them */
    NEVER = VERSION(1000, 0),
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
