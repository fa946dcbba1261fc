#include "cli/options.h"

#include "base/text.h"
#include "cli/config.h"
#include "passes/passes.h"

#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

const char usage[] =
    "Usage: rewrite [OPTIONS] MODEL.onnx\n"
    "  or:  rewrite inspect MODEL.onnx [--graph] [--json]\n"
    "  or:  rewrite diff A.onnx B.onnx [--json] [--html FILE]\n"
    "  or:  rewrite verify A.onnx B.onnx [--json] [--tolerance X] [--ort-lib FILE] [--ops-lib "
    "FILE]\n"
    "  or:  rewrite list eps|features|passes [--json]\n"
    "\n"
    "Rewrites an exported decoder for an ONNX Runtime execution provider (EP).\n"
    "\n"
    "  -o, --output FILE     default: MODEL.rewritten.onnx; naming the input rewrites in place\n"
    "  --features A,B        opt-in rewrites; see 'rewrite list features'\n"
    "  --ep NAME             default: cuda if a feature needs it, else cpu\n"
    "  --ort-version X.Y     the runtime that will load the result; default: 1.24\n"
    "  --ep-file FILE.json   adds or overrides rows of 'rewrite list eps --json'\n"
    "  --skip PASS,...       see 'rewrite list passes'\n"
    "  --only PASS,...       run no other pass\n"
    "  --padding any|right   'right' leaves out the support for left-padded batches\n"
    "  --max-seq-len N       of a static cache and rotary tables; default: config.json's, or "
    "32768\n"
    "  --dtype f16|bf16|f32  convert weights, activations and the cache\n"
    "  --keep-io-types       with --dtype: inputs and outputs keep their types\n"
    "  --dtype-exclude GLOB  nodes, weights or operator types that keep their type\n"
    "  --quantize FORMAT     int4, int8, mxfp4, nvfp4 or mxfp8; with split-k also int3, int5, "
    "int6\n"
    "  --block-size N        of the integer formats; default: 32\n"
    "  --quantize-exclude GLOB  weights or nodes that stay in float\n"
    "  --kv-cache-scale-file FILE.json  scales for fp8-kv-cache\n"
    "  --link-weights        refer to the input's data file instead of copying from it\n"
    "  --dry-run             write no model\n"
    "  --explain             say why each candidate was left\n"
    "  --diff                print what changed\n"
    "  --html FILE           write what changed as a page\n"
    "  --report FILE|-       write a JSON report\n"
    "  --verify              compare with the input on ONNX Runtime first\n"
    "  --tolerance X         of verification; default: by the models' types\n"
    "  --ort-lib FILE        default: the system's libonnxruntime, else Python's\n"
    "  --ops-lib FILE        default: the librewrite_ops.so that came with this program\n"
    "  --require PASS,...    fail unless the pass took every candidate, and at least one\n"
    "  --strict              fail on a warning\n"
    "  --threads N           default: the number of processors\n"
    "  -q, --quiet           print only warnings, errors and what is asked for\n"
    "  -h, --help            print this\n"
    "  --version             print the version\n"
    "\n"
    "Exit status: 0 done; 1 a check said no; 2 trouble. On 1 or 2 no model is written.\n";

enum {
    FEATURES = 256,
    EP,
    ORT_VERSION,
    EP_FILE,
    SKIP,
    ONLY,
    PADDING,
    MAX_SEQ_LEN,
    LINK_WEIGHTS,
    DRY_RUN,
    EXPLAIN,
    REQUIRE,
    STRICT,
    THREADS,
    JSON,
    GRAPH,
    SHOW_DIFF,
    HTML,
    REPORT,
    RUN_VERIFY,
    TOLERANCE,
    ORT_LIB,
    OPS_LIB,
    DTYPE,
    KEEP_IO_TYPES,
    DTYPE_EXCLUDE,
    QUANTIZE,
    BLOCK_SIZE,
    QUANTIZE_EXCLUDE,
    SCALE_FILE,
    VERSION_OPTION,
};

/* Each option, and the commands that take it. */
#define FOR(command) (1U << (command))
static const struct {
    struct option option;
    unsigned commands;
} known[] = {
    {{"output", required_argument, NULL, 'o'}, FOR(REWRITE)},
    {{"features", required_argument, NULL, FEATURES}, FOR(REWRITE)},
    {{"ep", required_argument, NULL, EP}, FOR(REWRITE)},
    {{"ort-version", required_argument, NULL, ORT_VERSION}, FOR(REWRITE)},
    {{"ep-file", required_argument, NULL, EP_FILE}, FOR(REWRITE) | FOR(LIST) | FOR(INSPECT)},
    {{"skip", required_argument, NULL, SKIP}, FOR(REWRITE)},
    {{"only", required_argument, NULL, ONLY}, FOR(REWRITE)},
    {{"padding", required_argument, NULL, PADDING}, FOR(REWRITE)},
    {{"max-seq-len", required_argument, NULL, MAX_SEQ_LEN}, FOR(REWRITE)},
    {{"dtype", required_argument, NULL, DTYPE}, FOR(REWRITE)},
    {{"keep-io-types", no_argument, NULL, KEEP_IO_TYPES}, FOR(REWRITE)},
    {{"dtype-exclude", required_argument, NULL, DTYPE_EXCLUDE}, FOR(REWRITE)},
    {{"quantize", required_argument, NULL, QUANTIZE}, FOR(REWRITE)},
    {{"block-size", required_argument, NULL, BLOCK_SIZE}, FOR(REWRITE)},
    {{"quantize-exclude", required_argument, NULL, QUANTIZE_EXCLUDE}, FOR(REWRITE)},
    {{"kv-cache-scale-file", required_argument, NULL, SCALE_FILE}, FOR(REWRITE)},
    {{"link-weights", no_argument, NULL, LINK_WEIGHTS}, FOR(REWRITE)},
    {{"dry-run", no_argument, NULL, DRY_RUN}, FOR(REWRITE)},
    {{"explain", no_argument, NULL, EXPLAIN}, FOR(REWRITE)},
    {{"require", required_argument, NULL, REQUIRE}, FOR(REWRITE)},
    {{"strict", no_argument, NULL, STRICT}, FOR(REWRITE)},
    {{"json", no_argument, NULL, JSON}, ~FOR(REWRITE)},
    {{"graph", no_argument, NULL, GRAPH}, FOR(INSPECT)},
    {{"diff", no_argument, NULL, SHOW_DIFF}, FOR(REWRITE)},
    {{"html", required_argument, NULL, HTML}, FOR(REWRITE) | FOR(DIFF)},
    {{"report", required_argument, NULL, REPORT}, FOR(REWRITE)},
    {{"verify", no_argument, NULL, RUN_VERIFY}, FOR(REWRITE)},
    {{"tolerance", required_argument, NULL, TOLERANCE}, FOR(REWRITE) | FOR(VERIFY)},
    {{"ort-lib", required_argument, NULL, ORT_LIB}, FOR(REWRITE) | FOR(VERIFY)},
    {{"ops-lib", required_argument, NULL, OPS_LIB}, FOR(REWRITE) | FOR(VERIFY)},
    {{"threads", required_argument, NULL, THREADS}, ~0U},
    {{"quiet", no_argument, NULL, 'q'}, ~0U},
    {{"help", no_argument, NULL, 'h'}, ~0U},
    {{"version", no_argument, NULL, VERSION_OPTION}, ~0U},
};

static const struct {
    const char *word, *operands;
    size_t count;
} commands[] = {
    [REWRITE] = {"", "one model", 1},
    [INSPECT] = {"inspect", "one model", 1},
    [DIFF] = {"diff", "two models", 2},
    [VERIFY] = {"verify", "two models", 2},
    [LIST] = {"list", "one of eps, features and passes", 1},
};

static bool add_names(Arena *arena, Strings *list, const char *text, bool features, Error *err)
{
    const char *kind = features ? "feature" : "pass";
    Strings valid = pass_names(arena, features);
    char *rest = arena_printf(arena, "%s", text);
    size_t before = list->count;
    for (const char *name; (name = strsep(&rest, ", "));) {
        if (*name && !is_among(valid, name))
            return fail(err, "unknown %s '%s'; the valid ones are %s", kind, name,
                        join(arena, valid, ", "));
        if (*name)
            PUSH(arena, list, name);
    }
    /* An empty variable in a script must not turn a gate off. */
    return features || list->count > before || fail(err, "a list of passes is empty");
}

static bool read_count(const char *option, const char *text, int64_t most, int64_t *count,
                       Error *err)
{
    char *end;
    *count = strtoimax(text, &end, 10);
    return (!*end && *count >= 1 && *count <= most) ||
           fail(err, "--%s needs a whole number from 1 to %" PRId64 ", not '%s'", option, most,
                text);
}

static bool read_format(Arena *arena, const char *text, Options *options, Error *err)
{
    Strings names = {0};
    options->format = format_named(text);
    for (size_t i = 0; i < COUNT(formats); i++)
        PUSH(arena, &names, formats[i].name);
    PUSH(arena, &options->selection.typed, "--quantize");
    return options->format ||
           fail(err, "unknown format '%s'; the valid ones are %s", text, join(arena, names, ", "));
}

static bool take_option(int code, const char *text, Arena *arena, Options *options, Error *err)
{
    switch (code) {
    case 'o': options->output = text; return *text || fail(err, "--output needs a file name");
    case 'q': return options->quiet = true;
    case 'h': options->command = HELP; return true;
    case VERSION_OPTION: options->command = SHOW_VERSION; return true;
    case FEATURES: return add_names(arena, &options->selection.features, text, true, err);
    case SKIP: return add_names(arena, &options->selection.skip, text, false, err);
    case ONLY: return add_names(arena, &options->selection.only, text, false, err);
    case REQUIRE: return add_names(arena, &options->selection.require, text, false, err);
    case EP: options->ep = text; return true;
    case EP_FILE: PUSH(arena, &options->ep_files, text); return true;
    case ORT_VERSION:
        return (parse_version(text, &options->ort_version) && options->ort_version) ||
               fail(err, "--ort-version needs a version such as 1.24, not '%s'", text);
    case PADDING:
        options->pads_right = equals(text, "right");
        options->pads_anywhere = equals(text, "any");
        return options->pads_right || options->pads_anywhere ||
               fail(err, "--padding is 'any' or 'right', not '%s'", text);
    case MAX_SEQ_LEN:
        return read_count("max-seq-len", text, LONGEST_CONTEXT, &options->max_seq_len, err);
    case THREADS: return read_count("threads", text, 1024, &options->threads, err);
    case TOLERANCE: {
        char *end;
        options->tolerance = strtod(text, &end);
        return (*text && !*end && options->tolerance >= 0 && isfinite(options->tolerance)) ||
               fail(err, "--tolerance needs a number such as 1e-3, not '%s'", text);
    }
    case DTYPE:
        options->dtype = dtype_named(text);
        PUSH(arena, &options->selection.typed, "--dtype");
        return (dtype_is_float(options->dtype) && options->dtype != F64) ||
               fail(err, "--dtype is f16, bf16 or f32, not '%s'", text);
    case KEEP_IO_TYPES: return options->keeps_io_types = true;
    case DTYPE_EXCLUDE: PUSH(arena, &options->dtype_exclude, text); return true;
    case QUANTIZE: return read_format(arena, text, options, err);
    case BLOCK_SIZE:
        return (read_count("block-size", text, LARGEST_BLOCK, &options->block_size, err) &&
                options->block_size >= 16 && !(options->block_size & (options->block_size - 1))) ||
               fail(err, "--block-size is 16, 32, 64, 128 or 256, not '%s'", text);
    case QUANTIZE_EXCLUDE: PUSH(arena, &options->quantize_exclude, text); return true;
    case SCALE_FILE: options->scale_file = text; return true;
    case REPORT: options->report = text; return true;
    case HTML:
        options->html = text;
        return !equals(text, "-") || fail(err, "--html needs a file name");
    case ORT_LIB: options->ort_library = text; return true;
    case OPS_LIB: options->ops_library = text; return true;
    case GRAPH: return options->graph = true;
    case SHOW_DIFF: return options->diff = true;
    case RUN_VERIFY: return options->verify = true;
    case LINK_WEIGHTS: return options->link_weights = true;
    case DRY_RUN: return options->dry_run = true;
    case EXPLAIN: return options->explain = true;
    case STRICT: return options->strict = true;
    default: return options->json = true;
    }
}

/* getopt_long() also takes a name's start. A later option could make that ambiguous, and break a
 * script that relied on it. */
static bool is_abbreviated(char **argv, const struct option *option)
{
    const char *word = argv[optind - 1 - (optarg == argv[optind - 1])];
    return strcspn(word + 2, "=") != strlen(option->name);
}

static bool check_combination(const Options *options, Error *err)
{
    const Format *format = options->format;
    if (options->verify && options->dry_run)
        return fail(err, "--verify needs the files that --dry-run does not write");
    if (options->command == REWRITE && !options->verify &&
        (options->tolerance >= 0 || options->ort_library || options->ops_library))
        return fail(err, "--tolerance, --ort-lib and --ops-lib need --verify");
    if (!options->dtype && (options->keeps_io_types || options->dtype_exclude.count))
        return fail(err, "--keep-io-types and --dtype-exclude need --dtype");
    if (!format && (options->block_size || options->quantize_exclude.count))
        return fail(err, "--block-size and --quantize-exclude need --quantize");
    if (format && format->block && options->block_size && options->block_size != format->block)
        return fail(err, "%s has blocks of %d, so --block-size cannot change them", format->name,
                    format->block);
    return !options->scale_file || is_among(options->selection.features, "fp8-kv-cache") ||
           fail(err, "--kv-cache-scale-file needs --features fp8-kv-cache");
}

static bool check_operands(Options *options, uint64_t given, Error *err)
{
    for (Command command = REWRITE + 1; command < COUNT(commands) && options->operands.count;
         command++) {
        if (equals(options->operands.at[0], commands[command].word)) {
            options->command = command;
            options->operands =
                (Strings){.at = options->operands.at + 1, .count = options->operands.count - 1};
            break;
        }
    }
    const char *word = commands[options->command].word, *space = *word ? " " : "";
    for (size_t i = 0; i < COUNT(known); i++)
        if (given >> i & 1 && !(known[i].commands & FOR(options->command)))
            return fail(err, "'rewrite%s%s' does not take --%s", space, word, known[i].option.name);
    if (!check_combination(options, err))
        return false;
    return options->operands.count == commands[options->command].count ||
           fail(err, "'rewrite%s%s' takes %s; see 'rewrite --help'", space, word,
                commands[options->command].operands);
}

bool parse_options(int argc, char **argv, Arena *arena, Options *options, Error *err)
{
    struct option list[COUNT(known) + 1] = {0};
    for (size_t i = 0; i < COUNT(known); i++)
        list[i] = known[i].option;
    *options = (Options){.tolerance = -1};
    uint64_t given = 0;
    optind = 0;
    for (int code, index = -1; (code = getopt_long(argc, argv, ":o:qh", list, &index)) != -1;
         index = -1) {
        if (code == ':')
            return fail(err, "%s needs a value", argv[optind - 1]);
        if (code == '?' && optopt && optopt < FEATURES)
            return fail(err, "unknown option '-%c'; see 'rewrite --help'", optopt);
        if (code == '?' || (index >= 0 && is_abbreviated(argv, &list[index])))
            return fail(err, "unknown option '%s'; see 'rewrite --help'",
                        argv[optind - 1 - (code != '?' && optarg == argv[optind - 1])]);
        for (size_t i = 0; i < COUNT(known); i++)
            given |= (uint64_t)(list[i].val == code) << i;
        if (!take_option(code, optarg, arena, options, err))
            return false;
    }
    while (optind < argc)
        PUSH(arena, &options->operands, argv[optind++]);
    return options->command != REWRITE || check_operands(options, given, err);
}
