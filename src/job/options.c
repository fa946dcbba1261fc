/* To add an option: a field in Options, a row in the table here, and a line in help.c.
 *
 * popt splits the words. Unlike getopt_long() it has no global state, so it can serve two jobs; and
 * it takes no abbreviations, which a later option could make ambiguous. */
#include "job/options.h"

#include "job/config.h"
#include "passes/passes.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <popt.h>
#include <stdlib.h>

enum { MOST_THREADS = 1024, SMALLEST_BLOCK_SIZE = 16 };

/* An option as it was given. */
typedef struct Argument {
    const char *name, *value;
    void *field; /* of `options`, as the option's row says */
    Options *options;
    Arena *arena;
} Argument;

typedef bool ReadArgument(const Argument *argument, Error *err);

static bool read_text(const Argument *argument, Error *err)
{
    (void)err;
    *(const char **)argument->field = argument->value;
    return true;
}

static bool add_to_list(const Argument *argument, Error *err)
{
    (void)err;
    PUSH(argument->arena, (Strings *)argument->field, argument->value);
    return true;
}

static bool read_output(const Argument *argument, Error *err)
{
    return *argument->value ? read_text(argument, err) : fail(err, "--output needs a file name");
}

static bool read_file_name(const Argument *argument, Error *err)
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

static bool add_features(const Argument *argument, Error *err)
{
    return add_names(argument, "feature", pass_names(argument->arena, true), err);
}

static bool add_passes(const Argument *argument, Error *err)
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

static bool read_max_seq_len(const Argument *argument, Error *err)
{
    return read_count(argument, LONGEST_CONTEXT, err);
}

static bool read_threads(const Argument *argument, Error *err)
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

static bool read_block_size(const Argument *argument, Error *err)
{
    return parse_block_size(argument, "--block-size", err);
}

static bool read_ort_version(const Argument *argument, Error *err)
{
    Version *version = argument->field;
    return (parse_version(argument->value, version) && *version != 0) ||
           fail(err, "--ort-version needs a version such as 1.24, not '%s'", argument->value);
}

static bool read_padding(const Argument *argument, Error *err)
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

static bool read_limit(const Argument *argument, Error *err)
{
    return (parse_limit(argument) && isfinite(*(double *)argument->field)) ||
           fail(err, "--%s needs a number such as 1e-3, not '%s'", argument->name, argument->value);
}

static bool read_weight_slack(const Argument *argument, Error *err)
{
    return (parse_limit(argument) && *(double *)argument->field > 0) ||
           fail(err, "--%s needs a factor such as 2, or inf, not '%s'", argument->name,
                argument->value);
}

static bool add_assumptions(const Argument *argument, Error *err)
{
    const char *ids[] = {"right-padding", "mid-row-padding", "padding-first-call",
                         "cache-fed-back"};
    return add_names(argument, "assumption", (Strings){.at = ids, .count = COUNT(ids)}, err);
}

static bool read_dtype(const Argument *argument, Error *err)
{
    Dtype dtype = dtype_named(argument->value);
    *(Dtype *)argument->field = dtype;
    PUSH(argument->arena, &argument->options->selection.typed, "--dtype");
    return is_convertible(dtype) ||
           fail(err, "--dtype is f16, bf16 or f32, not '%s'", argument->value);
}

static bool parse_format(const char *name, Arena *arena, const Format **found, Error *err)
{
    *found = format_named(name);
    if (*found)
        return true;
    Strings names = {0};
    EACH_FORMAT (format)
        PUSH(arena, &names, format->name);
    return fail(err, "unknown format '%s'; the valid ones are %s", name, join(arena, names, ", "));
}

static bool read_format(const Argument *argument, Error *err)
{
    PUSH(argument->arena, &argument->options->selection.typed, "--quantize");
    return parse_format(argument->value, argument->arena, argument->field, err);
}

static bool check_block_size(const Format *format, int64_t block, const char *option, Error *err)
{
    return !format || !format->block || !block || block == format->block ||
           fail(err, "%s has blocks of %d, so %s cannot change them", format->name, format->block,
                option);
}

/* SELECTOR=FORMAT[:BLOCK]. A name may itself hold either mark. */
static bool add_quantize_rule(const Argument *argument, Error *err)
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

static bool read_size(const Argument *argument, Error *err)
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

static bool read_accuracy_level(const Argument *argument, Error *err)
{
    const char *value = argument->value;
    *(int64_t *)argument->field = *value - '0';
    return (strlen(value) == 1 && strchr("01234", *value)) ||
           fail(err, "--accuracy-level is 0, 1, 2, 3 or 4, not '%s'", value);
}

/* Sets of commands. */
enum {
    REWRITE = 1 << COMMAND_REWRITE,
    INSPECT = 1 << COMMAND_INSPECT,
    DIFF = 1 << COMMAND_DIFF,
    VERIFY = 1 << COMMAND_VERIFY,
    LIST = 1 << COMMAND_LIST,
    ALL = REWRITE | INSPECT | DIFF | VERIFY | LIST,
};

typedef struct KnownOption {
    const char *name;
    size_t field;        /* an offset into Options */
    ReadArgument *read;  /* NULL if it takes no value: its field is then a bool */
    const char *needs;   /* the main command takes it only with one of these, apart by spaces */
    const char *instead; /* advice for a command that does not take it */
    unsigned commands;   /* that take it */
    Command stands_for;  /* if no command takes it, since it is one itself; it then has no field */
    char letter;         /* of its short form, if it has one */
} KnownOption;

#define OPTION(option, takers, member)                                                             \
    .name = (option), .commands = (takers), .field = offsetof(Options, member)
#define VERIFYING(option, member)                                                                  \
    OPTION(option, REWRITE | VERIFY, verification.member), .needs = "verify"
#define RUNNING(option, member)                                                                    \
    OPTION(option, REWRITE | VERIFY, verification.member), .needs = "verify calibrate"
#define CALIBRATING(option, member) OPTION(option, REWRITE, member), .needs = "calibrate"
#define QUANTIZING(option, member) OPTION(option, REWRITE, member), .needs = "quantize"

static const KnownOption known_options[] = {
    {OPTION("output", REWRITE, output), .read = read_output, .letter = 'o'},
    {OPTION("features", REWRITE, selection.features), .read = add_features},
    {OPTION("ep", REWRITE | VERIFY, ep), .read = read_text},
    {OPTION("ort-version", REWRITE | VERIFY, ort_version), .read = read_ort_version},
    {OPTION("ep-file", ALL & ~DIFF, ep_files), .read = add_to_list},
    {OPTION("skip", REWRITE, selection.skip), .read = add_passes},
    {OPTION("only", REWRITE, selection.only), .read = add_passes},
    {OPTION("padding", REWRITE, padding), .read = read_padding},
    {OPTION("max-seq-len", REWRITE, max_seq_len), .read = read_max_seq_len},
    {OPTION("dtype", REWRITE, dtype), .read = read_dtype},
    {OPTION("keep-io-types", REWRITE, keeps_io_types)},
    {OPTION("dtype-exclude", REWRITE, dtype_exclude), .read = add_to_list},
    {OPTION("quantize", REWRITE, format), .read = read_format},
    {OPTION("block-size", REWRITE, block_size), .read = read_block_size},
    {QUANTIZING("symmetric", is_symmetric)},
    {QUANTIZING("accuracy-level", accuracy_level), .read = read_accuracy_level},
    {QUANTIZING("quantize-as", quantize_as), .read = add_quantize_rule},
    {OPTION("quantize-exclude", REWRITE, quantize_exclude), .read = add_to_list},
    {QUANTIZING("calibrate", calibrates)},
    {CALIBRATING("max-size", max_size), .read = read_size},
    {CALIBRATING("statistics", statistics), .read = read_file_name},
    {CALIBRATING("save-statistics", save_statistics), .read = read_file_name},
    {OPTION("kv-cache-scale-file", REWRITE, scale_file), .read = read_text},
    {OPTION("link-weights", REWRITE, link_weights)},
    {OPTION("dry-run", REWRITE, dry_run)},
    {OPTION("explain", REWRITE, explain)},
    {OPTION("require", REWRITE, selection.require), .read = add_passes},
    {OPTION("strict", REWRITE, strict)},
    {OPTION("json", ALL & ~REWRITE, json), .instead = "--report - prints JSON"},
    {OPTION("graph", INSPECT, graph)},
    {OPTION("diff", REWRITE, diff)},
    {OPTION("html", REWRITE | DIFF | VERIFY, html), .read = read_file_name},
    {OPTION("markdown", REWRITE | DIFF | VERIFY, markdown), .read = read_file_name},
    {OPTION("report", REWRITE, report), .read = read_text, .instead = "--json prints JSON"},
    {OPTION("verify", REWRITE, verify)},
    {VERIFYING("tolerance", tolerance), .read = read_limit},
    {VERIFYING("weight-tolerance", weight_slack), .read = read_weight_slack},
    {VERIFYING("max-kl", max_kl), .read = read_limit},
    {RUNNING("tokens", tokens), .read = read_text},
    {RUNNING("input-shape", input_shapes), .read = add_to_list},
    {RUNNING("inputs", inputs), .read = add_to_list},
    {VERIFYING("assume", assumed), .read = add_assumptions},
    {RUNNING("ort-lib", library), .read = read_text},
    {VERIFYING("ops-lib", ops_library), .read = read_text},
    {OPTION("threads", ALL, threads), .read = read_threads},
    {OPTION("quiet", ALL, quiet), .letter = 'q'},
    {.name = "help", .letter = 'h', .stands_for = COMMAND_HELP},
    {.name = "version", .stands_for = COMMAND_VERSION},
};

static const struct {
    const char *word, *operands;
    size_t operand_count;
} commands[] = {
    [COMMAND_REWRITE] = {.word = "", .operands = "one model", .operand_count = 1},
    [COMMAND_INSPECT] = {.word = "inspect", .operands = "one model", .operand_count = 1},
    [COMMAND_DIFF] = {.word = "diff", .operands = "two models", .operand_count = 2},
    [COMMAND_VERIFY] = {.word = "verify", .operands = "two models", .operand_count = 2},
    [COMMAND_LIST] = {.word = "list",
                      .operands = "one of eps, features and passes",
                      .operand_count = 1},
};

typedef struct Parser {
    Strings words;
    bool is_given[COUNT(known_options)];
    Options *options;
    Arena *arena;
    Error *err;
} Parser;

static bool take_option(Parser *parser, const KnownOption *known, const char *value)
{
    parser->is_given[known - known_options] = true;
    if (!known->commands) {
        parser->options->command = known->stands_for;
        return true;
    }
    void *field = (char *)parser->options + known->field;
    if (!known->read) {
        *(bool *)field = true;
        return true;
    }
    Argument argument = {.name = known->name,
                         .value = value,
                         .field = field,
                         .options = parser->options,
                         .arena = parser->arena};
    return known->read(&argument, parser->err);
}

/* What poptGetNextOpt() gives. An option is FIRST_OPTION plus its row, and a fault is less. */
enum { NO_MORE_WORDS = -1, OPERAND = 0, FIRST_OPTION = 1 };

static bool take_word(Parser *parser, poptContext popt, int code)
{
    if (code == POPT_ERROR_NOARG)
        return fail(parser->err, "%s needs a value", poptBadOption(popt, 0));
    if (code < OPERAND)
        return fail(parser->err, "unknown option '%s'; see 'rewrite --help'",
                    poptBadOption(popt, 0));
    char *given = poptGetOptArg(popt);
    const char *value = given ? arena_printf(parser->arena, "%s", given) : NULL;
    free(given);
    if (code != OPERAND)
        return take_option(parser, &known_options[code - FIRST_OPTION], value);
    PUSH(parser->arena, &parser->options->operands, value);
    return true;
}

/* Fills the options, and collects the other words as operands. */
static bool take_words(Parser *parser)
{
    struct poptOption table[COUNT(known_options) + 1] = {0};
    for (int i = 0; i < (int)COUNT(known_options); i++)
        table[i] =
            (struct poptOption){.longName = known_options[i].name,
                                .shortName = known_options[i].letter,
                                .argInfo = known_options[i].read ? POPT_ARG_STRING : POPT_ARG_NONE,
                                .val = FIRST_OPTION + i};
    poptContext popt =
        poptGetContext(NULL, (int)parser->words.count, parser->words.at, table,
                       POPT_CONTEXT_KEEP_FIRST | POPT_CONTEXT_ARG_OPTS | POPT_CONTEXT_NO_EXEC);
    *parser->options =
        (Options){.accuracy_level = BEST_ACCURACY_LEVEL,
                  .verification = {.tolerance = -1, .weight_slack = 1, .max_kl = -1}};
    bool ok = true;
    for (int code = poptGetNextOpt(popt); ok && code != NO_MORE_WORDS; code = poptGetNextOpt(popt))
        ok = take_word(parser, popt, code);
    poptFreeContext(popt);
    return ok;
}

static bool check_combination(const Options *options, Error *err)
{
    const Format *format = options->format;
    if (!options->dtype && (options->keeps_io_types || options->dtype_exclude.count))
        return fail(err, "--keep-io-types and --dtype-exclude need --dtype");
    if (!format && (options->block_size || options->quantize_exclude.count))
        return fail(err, "--block-size and --quantize-exclude need --quantize");
    if (!check_block_size(format, options->block_size, "--block-size", err))
        return false;
    if (options->statistics && options->save_statistics)
        return fail(err, "--statistics and --save-statistics exclude each other");
    return !options->scale_file || is_among(options->selection.features, "fp8-kv-cache") ||
           fail(err, "--kv-cache-scale-file needs --features fp8-kv-cache");
}

static bool check_companions(const Parser *parser, const KnownOption *known)
{
    Strings names = split_words(parser->arena, known->needs, " ");
    for (size_t i = 0; i < COUNT(known_options); i++)
        if (parser->is_given[i] && is_among(names, known_options[i].name))
            return true;
    return fail(parser->err, "--%s needs --%s", known->name, join(parser->arena, names, " or --"));
}

static bool check_command(const Parser *parser)
{
    const Options *options = parser->options;
    Command command = options->command;
    const char *word = commands[command].word, *space = *word ? " " : "";
    for (size_t i = 0; i < COUNT(known_options); i++) {
        const KnownOption *known = &known_options[i];
        if (!parser->is_given[i])
            continue;
        if (!(known->commands & (1U << command)))
            return fail(parser->err, "'rewrite%s%s' does not take --%s%s%s", space, word,
                        known->name, known->instead ? "; " : "",
                        known->instead ? known->instead : "");
        if (known->needs && command == COMMAND_REWRITE && !check_companions(parser, known))
            return false;
    }
    if (!check_combination(options, parser->err))
        return false;
    return options->operands.count == commands[command].operand_count ||
           fail(parser->err, "'rewrite%s%s' takes %s; see 'rewrite --help'", space, word,
                commands[command].operands);
}

/* If the first operand is a command's word, it is no operand. */
static void take_command(Options *options)
{
    Strings operands = options->operands;
    for (Command command = COMMAND_REWRITE + 1; command < COUNT(commands); command++) {
        if (operands.count && equals(operands.at[0], commands[command].word)) {
            options->command = command;
            options->operands = (Strings){.at = operands.at + 1, .count = operands.count - 1};
        }
    }
}

bool parse_command_line(Strings words, Arena *arena, Options *options, Error *err)
{
    Parser parser = {.words = words, .options = options, .arena = arena, .err = err};
    if (!take_words(&parser))
        return false;
    if (!takes_operands(options->command))
        return true;
    take_command(options);
    options->needs_json = options->json || options->report;
    return check_command(&parser);
}

bool parse_options(Command command, Strings operands, Strings words, Arena *arena, Options *options,
                   Error *err)
{
    Parser parser = {.words = words, .options = options, .arena = arena, .err = err};
    if (!take_words(&parser))
        return false;
    if (options->operands.count)
        return fail(err, "'%s' is not an option; see 'rewrite --help'", options->operands.at[0]);
    options->command = command;
    options->operands = operands;
    options->needs_json = true;
    return check_command(&parser);
}
