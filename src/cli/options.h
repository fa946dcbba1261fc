/* The command line. */
#pragma once

#include "engine/pipeline.h"

typedef enum Command { REWRITE, LIST, INSPECT, DIFF, VERIFY, HELP, SHOW_VERSION } Command;

typedef struct Options {
    Command command;
    Strings operands;
    const char *output, *ep, *report, *html, *ort_library, *ops_library;
    double tolerance; /* negative if not given */
    const char *scale_file;
    Strings ep_files, dtype_exclude, quantize_exclude;
    Dtype dtype;
    const Format *format;
    Selection selection;
    Version ort_version; /* 0 if not given, like the next */
    int64_t max_seq_len, threads, block_size;
    bool keeps_io_types;
    bool pads_right, pads_anywhere, link_weights, dry_run, explain, strict, quiet, json, graph,
        diff, verify;
} Options;

MUST_CHECK bool parse_options(int argc, char **argv, Arena *arena, Options *options, Error *err);

extern const char usage[];
