#include "job/option_values.h"

#include "job/config.h"
#include "passes/passes.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { MOST_THREADS = 1024, SMALLEST_BLOCK_SIZE = 16 };

bool read_text(const Argument *argument, Error *err)
{
    (void)err;
    *(const char **)argument->field = argument->value;
    return true;
}

bool add_to_list(const Argument *argument, Error *err)
{
    (void)err;
    PUSH(argument->arena, (Strings *)argument->field, argument->value);
    return true;
}

bool read_output(const Argument *argument, Error *err)
{
    return *argument->value ? read_text(argument, err) : fail(err, "--output needs a file name");
}

bool read_file_name(const Argument *argument, Error *err)
{
    return equals(argument->value, "-") ? fail(err, "--%s needs a file name", argument->name)
                                        : read_text(argument, err);
}

static bool add_names(const Argument *argument, const char *kind, Strings valid, Error *err)
{
    Strings names = split_words(argument->arena, argument->value, ", ");
    EACH (name, names) {
        if (!is_among(valid, *name))
            return fail(err, "unknown %s '%s'; the valid ones are %s", kind, *name,
                        join(argument->arena, valid, ", "));
        PUSH(argument->arena, (Strings *)argument->field, *name);
    }
    return true;
}

bool add_features(const Argument *argument, Error *err)
{
    return add_names(argument, "feature", pass_names(argument->arena, true), err);
}

bool add_passes(const Argument *argument, Error *err)
{
    /* An empty variable in a script must not turn a gate off. */
    if (!split_words(argument->arena, argument->value, ", ").count)
        return fail(err, "a list of passes is empty");
    return add_names(argument, "pass", pass_names(argument->arena, false), err);
}

static bool read_count(const Argument *argument, int64_t most, Error *err)
{
    char *end;
    int64_t count = strtoimax(argument->value, &end, 10);
    *(int64_t *)argument->field = count;
    return (!*end && count >= 1 && count <= most) ||
           fail(err, "--%s needs a whole number from 1 to %" PRId64 ", not '%s'", argument->name,
                most, argument->value);
}

bool read_max_seq_len(const Argument *argument, Error *err)
{
    return read_count(argument, LONGEST_CONTEXT, err);
}

bool read_threads(const Argument *argument, Error *err)
{
    return read_count(argument, MOST_THREADS, err);
}

static bool parse_block_size(const Argument *argument, const char *what, Error *err)
{
    for (int size = SMALLEST_BLOCK_SIZE; size <= LARGEST_BLOCK; size *= 2) {
        char *end;
        *(int64_t *)argument->field = size;
        if (strtoimax(argument->value, &end, 10) == size && !*end)
            return true;
    }
    return fail(err, "%s is 16, 32, 64, 128 or 256, not '%s'", what, argument->value);
}

bool read_block_size(const Argument *argument, Error *err)
{
    return parse_block_size(argument, "--block-size", err);
}

bool read_ort_version(const Argument *argument, Error *err)
{
    Version *version = argument->field;
    return (parse_version(argument->value, version) && *version != 0) ||
           fail(err, "--ort-version needs a version such as 1.24, not '%s'", argument->value);
}

bool read_padding(const Argument *argument, Error *err)
{
    PaddingOption *padding = argument->field;
    if (equals(argument->value, "any"))
        *padding = PADDING_OPTION_ANY;
    else if (equals(argument->value, "right"))
        *padding = PADDING_OPTION_RIGHT;
    else
        return fail(err, "--padding is 'any' or 'right', not '%s'", argument->value);
    return true;
}

/* False unless the value is a number that is not negative; it may be infinite. */
static bool parse_limit(const Argument *argument)
{
    char *end;
    double *limit = argument->field;
    *limit = strtod(argument->value, &end);
    return *argument->value && !*end && *limit >= 0;
}

bool read_limit(const Argument *argument, Error *err)
{
    return (parse_limit(argument) && isfinite(*(double *)argument->field)) ||
           fail(err, "--%s needs a number such as 1e-3, not '%s'", argument->name, argument->value);
}

bool read_weight_slack(const Argument *argument, Error *err)
{
    return (parse_limit(argument) && *(double *)argument->field > 0) ||
           fail(err, "--%s needs a factor such as 2, or inf, not '%s'", argument->name,
                argument->value);
}

Strings assumption_names(Arena *arena)
{
    return split_words(arena, "right-padding mid-row-padding padding-first-call cache-fed-back",
                       " ");
}

bool add_assumptions(const Argument *argument, Error *err)
{
    return add_names(argument, "assumption", assumption_names(argument->arena), err);
}

bool read_dtype(const Argument *argument, Error *err)
{
    Dtype dtype = dtype_named(argument->value);
    *(Dtype *)argument->field = dtype;
    PUSH(argument->arena, &argument->options->selection.typed, "--dtype");
    return is_convertible(dtype) ||
           fail(err, "--dtype is f16, bf16 or f32, not '%s'", argument->value);
}

Strings format_names(Arena *arena)
{
    Strings names = {0};
    EACH_FORMAT (format)
        PUSH(arena, &names, format->name);
    return names;
}

static bool parse_format(const char *name, Arena *arena, const Format **found, Error *err)
{
    *found = format_named(name);
    if (*found)
        return true;
    return fail(err, "unknown format '%s'; the valid ones are %s", name,
                join(arena, format_names(arena), ", "));
}

bool read_format(const Argument *argument, Error *err)
{
    PUSH(argument->arena, &argument->options->selection.typed, "--quantize");
    return parse_format(argument->value, argument->arena, argument->field, err);
}

bool check_block_size(const Format *format, int64_t block, const char *option, Error *err)
{
    return !format || !format->block || !block || block == format->block ||
           fail(err, "%s has blocks of %d, so %s cannot change them", format->name, format->block,
                option);
}

/* SELECTOR=FORMAT[:BLOCK]. A name may itself hold either mark. */
bool add_quantize_rule(const Argument *argument, Error *err)
{
    const char *text = argument->value, *mark = strrchr(text, '=');
    if (!mark || mark == text)
        return fail(err,
                    "--quantize-as needs a role or a glob, and a format, as in head=int8, "
                    "not '%s'",
                    text);
    Arena *arena = argument->arena;
    const char *colon = strchr(mark, ':');
    const char *name = arena_printf(arena, "%.*s", (int)strcspn(mark + 1, ":"), mark + 1);
    QuantizeRule rule = {.option = "--quantize-as",
                         .selector = arena_printf(arena, "%.*s", (int)(mark - text), text),
                         .takes_roles = true};
    Encoding *encoding = &rule.encoding;
    Argument block = {.value = colon ? colon + 1 : NULL, .field = &encoding->block};
    if ((!equals(mark + 1, "float") && !parse_format(name, arena, &encoding->format, err)) ||
        (colon && !parse_block_size(&block, "a block size", err)) ||
        !check_block_size(encoding->format, encoding->block, "a block size", err))
        return fail_in(err, "--quantize-as %s", text);
    PUSH(arena, (QuantizeRules *)argument->field, rule);
    return true;
}

bool read_size(const Argument *argument, Error *err)
{
    static const struct {
        const char *name;
        double bytes;
    } units[] = {{"B", 1},        {"KB", 1e3},     {"MB", 1e6},    {"GB", 1e9},
                 {"KIB", 0x1p10}, {"MIB", 0x1p20}, {"GIB", 0x1p30}};
    char *unit;
    double number = strtod(argument->value, &unit);
    unit = arena_printf(argument->arena, "%s", *unit ? unit + strspn(unit, " ") : "B");
    for (char *letter = unit; *letter; letter++)
        *letter = (char)toupper((unsigned char)*letter);
    for (size_t i = 0; i < COUNT(units); i++) {
        double bytes = round(number * units[i].bytes);
        if (equals(unit, units[i].name) && bytes >= 1 && bytes < 0x1p60) {
            *(uint64_t *)argument->field = (uint64_t)bytes;
            return true;
        }
    }
    return fail(err, "--%s needs a size such as 105MB or 4.5GiB, not '%s'", argument->name,
                argument->value);
}

bool read_accuracy_level(const Argument *argument, Error *err)
{
    const char *value = argument->value;
    *(int64_t *)argument->field = *value - '0';
    return (strlen(value) == 1 && strchr("01234", *value)) ||
           fail(err, "--accuracy-level is 0, 1, 2, 3 or 4, not '%s'", value);
}

Strings feature_names(Arena *arena)
{
    return pass_names(arena, true);
}

Strings all_pass_names(Arena *arena)
{
    return pass_names(arena, false);
}

Strings provider_names(Arena *arena)
{
    Table table = builtin_table(arena);
    Strings names = {0};
    EACH (provider, table.providers)
        PUSH(arena, &names, (*provider)->name);
    return names;
}
