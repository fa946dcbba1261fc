/* Reads the value of each kind of option into its field, for the table in options.c. */
#pragma once

#include "job/options.h"

/* An option as it was given. */
typedef struct Argument {
    const char *name, *value;
    void *field; /* of `options`, as the option's row says */
    Options *options;
    Arena *arena;
} Argument;

typedef bool ReadArgument(const Argument *argument, Error *err);

ReadArgument read_text, add_to_list, read_output, read_file_name, add_features, add_passes,
    read_max_seq_len, read_threads, read_block_size, read_ort_version, read_padding, read_limit,
    read_weight_slack, add_assumptions, read_dtype, read_format, add_quantize_rule, read_size,
    read_accuracy_level;

/* What some of them accept. */
typedef Strings ListChoices(Arena *arena);
ListChoices assumption_names, format_names, feature_names, all_pass_names, provider_names;

MUST_CHECK bool check_block_size(const Format *format, int64_t block, const char *option,
                                 Error *err);
