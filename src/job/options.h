/* The options of every command, as the command line and the library both spell them. */
#pragma once

#include "engine/pipeline.h"
#include "verify/verify.h"

typedef enum Command {
    COMMAND_REWRITE,
    COMMAND_INSPECT,
    COMMAND_DIFF,
    COMMAND_VERIFY,
    COMMAND_LIST,
    COMMAND_HELP,
    COMMAND_VERSION,
    COMMAND_MANUAL,
    COMMAND_COMPLETION,
    COMMAND_COUNT,
} Command;

static inline bool takes_operands(Command command)
{
    return command < COMMAND_HELP;
}

typedef enum PaddingOption {
    PADDING_NOT_GIVEN,
    PADDING_OPTION_ANY,
    PADDING_OPTION_RIGHT
} PaddingOption;

/* What was not given is zero, unless its comment says otherwise. */
typedef struct Options {
    Command command;
    Strings operands;
    bool names_folder; /* among them */
    Strings models;    /* of the folder, as globs */

    /* The target. */
    const char *ep;
    Version ort_version;
    Strings ep_files;

    /* The result. */
    Selection selection;
    int64_t max_seq_len;
    PaddingOption padding;
    Dtype dtype;
    bool keeps_io_types, is_symmetric, calibrates;
    Strings dtype_exclude;
    const Format *format;
    int64_t block_size;
    int64_t accuracy_level;    /* BEST_ACCURACY_LEVEL if it is not given */
    QuantizeRules quantize_as; /* each block size is as typed, and so may be 0 */
    Strings quantize_exclude;
    const char *statistics, *save_statistics;
    uint64_t max_size; /* in bytes */
    const char *scale_file;

    /* Its files. */
    const char *output;
    bool link_weights, dry_run;

    /* Checks. */
    bool strict, verify;
    VerifyOptions verification; /* as far as it is the user's to say; see its own comments */

    /* Reports. */
    bool quiet, explain, diff, graph, json;
    bool needs_json; /* to be printed, written, or handed to the library's caller */
    const char *report, *html, *markdown;

    int64_t threads;
} Options;

/* An option, for the help, the man page and the shells. */
typedef struct OptionUsage {
    const char *name, *help;
    const char *value; /* NULL if it takes none */
    char letter;       /* or 0 */
    Strings choices, commands;
    bool is_for_verification;
} OptionUsage;
typedef VEC(OptionUsage) OptionUsages;

OptionUsages describe_options(Arena *arena);

/* Both are reentrant, and leave pointers to the words in *options. */

/* All that follows the program's name: the command, its operands and its options, in any order. */
MUST_CHECK bool parse_command_line(Strings words, Arena *arena, Options *options, Error *err);
/* Only options, for a command whose operands are known. */
MUST_CHECK bool parse_options(Command command, Strings operands, Strings words, Arena *arena,
                              Options *options, Error *err);
