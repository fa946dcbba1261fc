/* To add an option: a field in Options, and a row in the table here.
 *
 * popt splits the words. Unlike getopt_long() it has no global state, so it can serve two jobs; and
 * it takes no abbreviations, which a later option could make ambiguous. */
#include "job/options.h"

#include "files/export.h"
#include "job/option_values.h"
#include "passes/passes.h"

#include <popt.h>
#include <stdlib.h>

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
    size_t field;         /* an offset into Options */
    ReadArgument *read;   /* NULL if it takes no value: its field is then a bool */
    const char *value;    /* what the help calls it; "a|b" if there are only those */
    ListChoices *choices; /* or NULL */
    const char *help;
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
    {OPTION("output", REWRITE, output), .read = read_output, .letter = 'o', .value = "PATH",
     .help = "where to write; default: MODEL.rewritten.onnx, or FOLDER.rewritten; a file may be "
             "the input"},
    {OPTION("model", ALL & ~LIST, models), .read = add_to_list, .value = "GLOB",
     .help = "in a folder, take only these models"},
    {OPTION("features", REWRITE, selection.features), .read = add_features, .value = "A,B",
     .choices = feature_names, .help = "turn on optional passes; see 'rewrite list features'"},
    {OPTION("ep", REWRITE | VERIFY, ep), .read = read_text, .value = "NAME",
     .choices = provider_names,
     .help = "the execution provider; default: cpu, or cuda if an option calls for it"},
    {OPTION("ort-version", REWRITE | VERIFY, ort_version), .read = read_ort_version, .value = "X.Y",
     .help = "the ONNX Runtime that will load the result; default: 1.24"},
    {OPTION("ep-file", ALL & ~DIFF, ep_files), .read = add_to_list, .value = "FILE.json",
     .help = "add or change providers, in the form of 'rewrite list eps --json'"},
    {OPTION("skip", REWRITE, selection.skip), .read = add_passes, .value = "PASS,...",
     .choices = all_pass_names, .help = "do not run these passes; see 'rewrite list passes'"},
    {OPTION("only", REWRITE, selection.only), .read = add_passes, .value = "PASS,...",
     .choices = all_pass_names, .help = "run no other passes"},
    {OPTION("padding", REWRITE, padding), .read = read_padding, .value = "any|right",
     .help = "'right' omits the nodes that support left-padded batches"},
    {OPTION("max-seq-len", REWRITE, max_seq_len), .read = read_max_seq_len, .value = "N",
     .help = "the length of a static KV cache and of new RoPE tables; default: from config.json, "
             "or 32768"},
    {OPTION("dtype", REWRITE, dtype), .read = read_dtype, .value = "f16|bf16|f32",
     .help = "convert weights, activations and the KV cache"},
    {OPTION("keep-io-types", REWRITE, keeps_io_types),
     .help = "with --dtype: inputs and outputs keep their types"},
    {OPTION("dtype-exclude", REWRITE, dtype_exclude), .read = add_to_list, .value = "GLOB",
     .help = "do not convert these nodes, weights or operator types"},
    {OPTION("quantize", REWRITE, format), .read = read_format, .value = "FORMAT",
     .choices = format_names,
     .help = "quantize weights to int4, int8, mxfp4, nvfp4 or mxfp8; with split-k also to int3, "
             "int5 or int6"},
    {OPTION("block-size", REWRITE, block_size), .read = read_block_size, .value = "N",
     .help = "weights per scale, for the integer formats; default: 32"},
    {QUANTIZING("symmetric", is_symmetric),
     .help = "no zero points, which the fastest kernels on CUDA require"},
    {QUANTIZING("accuracy-level", accuracy_level), .read = read_accuracy_level, .value = "N",
     .help = "that attribute of MatMulNBits; default: 4 on the CPU, else none"},
    {QUANTIZING("quantize-as", quantize_as), .read = add_quantize_rule,
     .value = "GLOB=FORMAT[:BLOCK]",
     .help = "another format for some weights, or for a role, as in head=int8"},
    {OPTION("quantize-exclude", REWRITE, quantize_exclude), .read = add_to_list, .value = "GLOB",
     .help = "do not quantize these weights or nodes"},
    {QUANTIZING("calibrate", calibrates),
     .help = "round better, by running the model on text that it samples itself, or on --tokens or "
             "--inputs; needs ONNX Runtime and OpenBLAS"},
    {CALIBRATING("max-size", max_size), .read = read_size, .value = "SIZE",
     .help = "with --calibrate: add bits where they matter most, up to e.g. 105MB"},
    {CALIBRATING("statistics", statistics), .read = read_file_name, .value = "FILE",
     .help = "calibrate from a file of --save-statistics"},
    {CALIBRATING("save-statistics", save_statistics), .read = read_file_name, .value = "FILE",
     .help = "keep what --calibrate measured"},
    {OPTION("kv-cache-scale-file", REWRITE, scale_file), .read = read_text, .value = "FILE.json",
     .help = "calibrated scales for fp8-kv-cache"},
    {OPTION("link-weights", REWRITE, link_weights),
     .help = "point at the input's external data file instead of copying from it"},
    {OPTION("dry-run", REWRITE, dry_run), .help = "write no model"},
    {OPTION("explain", REWRITE, explain),
     .help = "name the nodes to which a pass was not applied, and say why"},
    {OPTION("require", REWRITE, selection.require), .read = add_passes, .value = "PASS,...",
     .choices = all_pass_names,
     .help = "fail unless each pass applies everywhere it could, and at least once"},
    {OPTION("strict", REWRITE, strict), .help = "fail on a warning"},
    {OPTION("json", ALL & ~REWRITE, json), .instead = "--report - prints JSON",
     .help = "for inspect, diff, verify and list: print JSON"},
    {OPTION("graph", INSPECT, graph), .help = "for inspect: print the graph in ONNX's text form"},
    {OPTION("diff", REWRITE, diff), .help = "print what changed"},
    {OPTION("html", REWRITE | DIFF | VERIFY, html), .read = read_file_name, .value = "FILE",
     .help = "write what changed, and the verification, as a web page"},
    {OPTION("markdown", REWRITE | DIFF | VERIFY, markdown), .read = read_file_name, .value = "FILE",
     .help = "write the summary, the checks and the diff for a pull request"},
    {OPTION("report", REWRITE, report), .read = read_text, .instead = "--json prints JSON",
     .value = "FILE", .help = "write a JSON report; - prints it"},
    {OPTION("verify", REWRITE, verify),
     .help = "run the result and the input on ONNX Runtime; fail if they differ"},
    {VERIFYING("tolerance", tolerance), .read = read_limit, .value = "X",
     .help = "the largest relative error that passes; default: by the types"},
    {VERIFYING("weight-tolerance", weight_slack), .read = read_weight_slack, .value = "X",
     .help = "widen the bounds on a weight's rounding X times; inf fails no weight"},
    {VERIFYING("max-kl", max_kl), .read = read_limit, .value = "X",
     .help = "fail if the mean KL divergence of the predictions is above X"},
    {RUNNING("tokens", tokens), .read = read_text, .value = "FILE",
     .help = "token ids to measure quality on; default: text that the input samples"},
    {RUNNING("input-shape", input_shapes), .read = add_to_list, .value = "NAME=SIZES",
     .help = "the sizes of an input, as in x=1,3,224,224, or the size of a named axis"},
    {RUNNING("inputs", inputs), .read = add_to_list, .value = "PATH",
     .help = "also run these: a .npy file, NAME=FILE, or a test_data_set folder"},
    {VERIFYING("assume", assumed), .read = add_assumptions, .value = "ID,...",
     .choices = assumption_names,
     .help = "accept a difference in calls that break these assumptions"},
    {RUNNING("ort-lib", library), .read = read_text, .value = "FILE",
     .help = "the libonnxruntime to run on; default: the system's, else Python's"},
    {OPTION("ops-lib", REWRITE | VERIFY, verification.ops_library), .read = read_text,
     .value = "FILE",
     .help = "the librewrite_ops to run with, or to put in a folder; default: this program's own"},
    {OPTION("threads", ALL, threads), .read = read_threads, .value = "N",
     .help = "default: the number of processors"},
    {OPTION("quiet", ALL, quiet), .letter = 'q', .help = "print no summary and no progress bar"},
    {.name = "help", .letter = 'h', .stands_for = COMMAND_HELP, .help = "print this help"},
    {.name = "version", .stands_for = COMMAND_VERSION, .help = "print the version"},
    {.name = "manual", .stands_for = COMMAND_MANUAL, .help = "print the man page"},
    {.name = "completion",
     .stands_for = COMMAND_COMPLETION,
     .help = "print the script that completes this command in bash and zsh"},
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
                      .operands = "one of eps, features, options and passes",
                      .operand_count = 1},
};

OptionUsages describe_options(Arena *arena)
{
    OptionUsages usages = {0};
    for (const KnownOption *known = known_options; known < known_options + COUNT(known_options);
         known++) {
        OptionUsage usage = {.name = known->name,
                             .letter = known->letter,
                             .value = known->value,
                             .help = known->help,
                             .is_for_verification =
                                 known->field >= offsetof(Options, verification) &&
                                 known->field <
                                     offsetof(Options, verification) + sizeof(VerifyOptions)};
        if (known->choices)
            usage.choices = known->choices(arena);
        else if (known->value && strchr(known->value, '|'))
            usage.choices = split_words(arena, known->value, "|");
        for (Command command = 0; command < COUNT(commands); command++)
            if (known->commands & (1U << command))
                PUSH(arena, &usage.commands,
                     command == COMMAND_REWRITE ? "rewrite" : commands[command].word);
        PUSH(arena, &usages, usage);
    }
    return usages;
}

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
    if (options->models.count && !options->names_folder)
        return fail(err, "--model chooses among the models of a folder, and no folder is named");
    if (options->verification.ops_library && options->command == COMMAND_REWRITE &&
        !options->verify && !options->names_folder)
        return fail(err, "--ops-lib needs --verify");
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
    Options *options = parser->options;
    Command command = options->command;
    EACH (operand, options->operands)
        options->names_folder |= command != COMMAND_LIST && is_folder(*operand);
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
