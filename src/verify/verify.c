#include "verify/verify.h"

#include "base/text.h"
#include "target/needs.h"
#include "verify/scenarios.h"

#include <math.h>
#include <stdlib.h>

typedef struct Verifier {
    const Subject *subjects;
    Outline outlines[2];
    Calling calling;
    Scenarios scenarios;
    Readings *readings[2]; /* by scenario */
    Runtime *runtime;
    Arena *arena;
    Error *err;
} Verifier;

/* The precision of the weight that a node dequantizes, or INT32_MAX. E4M3 is about as good as 6
 * bits. */
static int64_t weight_bits(const Node *node)
{
    Dtype codes = node->op == OP_DequantizeLinear ? input(node, 0)->type.dtype : NO_DTYPE;
    if (node->op == OP_MatMulNBits)
        return attr_int(node, "bits", 4);
    const Attr *name =
        node->op == OP_QuantizedMatMul ? find_attr(node, "format", ATTR_STRING) : NULL;
    const Format *format = name ? format_named(name->s) : NULL;
    if (format && format->kind != MXFP8)
        return format->bits;
    return format || node->op == OP_MatMulFp8 || codes == F8E4M3 ? 6
           : node->op == OP_MatMulFp4                            ? 4
           : codes                                               ? dtype_bits(codes)
                                                                 : INT32_MAX;
}

/* By the coarsest float type that either model computes in. */
static void derive_tolerance(const Subject subjects[2], Verification *verification, Arena *arena)
{
    Dtype coarsest = F32;
    int64_t fewest_bits[2] = {INT32_MAX, INT32_MAX};
    size_t quantized[2] = {0};
    bool rounds_activations[2] = {0}, has_quantizers = false;
    for (int side = 0; side < 2; side++) {
        EACH_GRAPH (graph, subjects[side].model) {
            EACH_NODE (node, graph) {
                Dtype dtype = output(node, 0) ? output(node, 0)->type.dtype : NO_DTYPE;
                if (dtype_is_float(dtype) && dtype_epsilon(dtype) > dtype_epsilon(coarsest))
                    coarsest = dtype;
                fewest_bits[side] = MIN(fewest_bits[side], weight_bits(node));
                quantized[side] += weight_bits(node) < INT32_MAX;
                has_quantizers |= equals(node->type, "DynamicQuantizeLinear");
                rounds_activations[side] |=
                    node->op == OP_MatMulNBits && nbits_form(node).rounds_activations;
            }
        }
    }
    verification->tolerance = coarsest == BF16 ? 1.5e-1 : coarsest == F16 ? 2e-2 : 1e-4;
    verification->tolerance_reason = arena_printf(arena, "for %s", dtype_name(coarsest));
    bool one_is_float = !quantized[0] != !quantized[1];
    /* A quantizer turns the least difference in its input into a whole step. */
    if (one_is_float || rounds_activations[0] != rounds_activations[1] || has_quantizers) {
        int64_t bits = one_is_float ? MIN(fewest_bits[0], fewest_bits[1]) : 8;
        double usual = bits == 3 ? 0.9 : bits < 6 ? 0.7 : bits < 8 ? 0.3 : 0.15;
        verification->tolerance = MAX(verification->tolerance, usual);
        verification->tolerance_reason = "at the median token, for quantized against float";
        verification->takes_median = true;
    }
}

static double relative_error(const Reading *expected, const Reading *actual)
{
    if (expected->count != actual->count)
        return INFINITY;
    double difference = 0, size = 0;
    for (int64_t i = 0; i < expected->count; i++) {
        double a = expected->numbers[i], b = actual->numbers[i];
        if (a != b && (expected->is_exact || isnan(a) != isnan(b) || isinf(a) || isinf(b)))
            return INFINITY;
        difference += isfinite(a) ? (a - b) * (a - b) : 0;
        size += isfinite(a) ? a * a : 0;
    }
    return difference > 0 ? sqrt(difference / size) : 0;
}

static int compare_errors(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Every reading of the second model needs one of the first. The first may have more tokens. */
static Finding compare(Readings expected, Readings actual, bool takes_median, Arena *arena)
{
    Map by_key = {.arena = arena};
    EACH (reading, expected)
        *map_name_slot(&by_key, reading->key) = reading;
    Finding finding = {.worst = ""};
    double *errors = NEW(arena, double, actual.count);
    EACH (reading, actual) {
        const Reading *own = map_get_name(&by_key, reading->key);
        double error = own ? relative_error(own, reading) : INFINITY;
        if (error > finding.error)
            finding = (Finding){.error = error, .worst = reading->key};
        errors[reading - actual.at] = isnan(error) ? INFINITY : error;
    }
    qsort(errors, actual.count, sizeof *errors, compare_errors);
    if (takes_median && actual.count && isfinite(finding.error))
        finding.error = errors[actual.count / 2];
    return finding;
}

static bool has_numbers(Readings readings)
{
    EACH (reading, readings)
        for (int64_t i = 0; i < reading->count; i++)
            if (!isnan(reading->numbers[i]))
                return true;
    return false;
}

static bool run_scenario(Verifier *verifier, int side, const Scenario *scenario, Readings *readings)
{
    Trial trial = {.runtime = verifier->runtime,
                   .model = verifier->subjects[side].model,
                   .outline = &verifier->outlines[side],
                   .calling = &verifier->calling,
                   .arena = verifier->arena,
                   .err = verifier->err};
    bool ok = scenario->conversation.rows[0] ? converse(&trial, &scenario->conversation)
                                             : call_once(&trial, scenario->batch, scenario->length);
    *readings = trial.readings;
    return ok && (side || has_numbers(*readings) ||
                  fail(verifier->err, "it gives no numbers to compare"));
}

/* A model that differs from itself cannot be compared with another. */
static bool check_repeatable(Verifier *verifier, const Scenario *scenario, Readings first,
                             double tolerance)
{
    Readings again;
    return run_scenario(verifier, 0, scenario, &again) &&
           (compare(first, again, false, verifier->arena).error <= tolerance ||
            fail(verifier->err, "it gives other results each time it runs"));
}

static bool run_model(Verifier *verifier, int side, double tolerance)
{
    const Subject *subject = &verifier->subjects[side];
    const char *name = subject->model->path, *version = runtime_version(verifier->runtime);
    if (!runtime_load(verifier->runtime, subject->file, verifier->err))
        return fail_in(verifier->err, "%s: ONNX Runtime %s cannot load it for the CPU", name,
                       version);
    Readings *readings = verifier->readings[side] =
        NEW(verifier->arena, Readings, verifier->scenarios.count);
    for (size_t i = 0; i < verifier->scenarios.count; i++) {
        Scenario *scenario = &verifier->scenarios.at[i];
        if (scenario->skipped ||
            (run_scenario(verifier, side, scenario, &readings[i]) &&
             (side || i || check_repeatable(verifier, scenario, readings[i], tolerance))))
            continue;
        /* A signature does not say whether a batch is allowed, but the first model does. */
        if (side || !i || scenario->conversation.rows[0])
            return fail_in(verifier->err, "%s: scenario '%s' on ONNX Runtime %s", name,
                           scenario->name, version);
        scenario->skipped = "the first model refuses these sizes";
    }
    return true;
}

/* The name of an output of the first model that the second lacks, or NULL. */
static const char *missing_output(const Graph *first, const Graph *second, Arena *arena)
{
    Map names = {.arena = arena};
    EACH (out, second->outputs)
        *map_name_slot(&names, (*out)->use.value->name) = *out;
    EACH (out, first->outputs)
        if (!map_get_name(&names, (*out)->use.value->name))
            return (*out)->use.value->name;
    return NULL;
}

static void judge(const Verifier *verifier, Verification *verification)
{
    Arena *arena = verifier->arena;
    const char *missing = missing_output(verifier->subjects[0].model->graph,
                                         verifier->subjects[1].model->graph, arena);
    verification->agrees = true;
    for (size_t i = 0; i < verifier->scenarios.count; i++) {
        const Scenario *scenario = &verifier->scenarios.at[i];
        Finding finding = compare(verifier->readings[0][i], verifier->readings[1][i],
                                  verification->takes_median, arena);
        if (!scenario->skipped && (missing || !verifier->readings[1][i].count))
            finding = (Finding){.error = INFINITY,
                                .worst = arena_printf(arena, "output '%s', which is missing",
                                                      missing ? missing : "")};
        finding.scenario = scenario->name;
        finding.skipped = scenario->skipped;
        finding.agrees = finding.error <= verification->tolerance;
        verification->agrees &= finding.agrees;
        PUSH(arena, &verification->findings, finding);
    }
}

bool verify_models(const Subject subjects[2], const VerifyOptions *options, Arena *arena,
                   Verification *verification, Error *err)
{
    Verifier verifier = {.subjects = subjects,
                         .outlines = {outline_model(subjects[0].model, arena),
                                      outline_model(subjects[1].model, arena)},
                         .runtime = runtime_open(options->library, options->threads, err),
                         .arena = arena,
                         .err = err};
    if (!verifier.runtime)
        return false;
    *verification = (Verification){.runtime_version =
                                       arena_printf(arena, "%s", runtime_version(verifier.runtime)),
                                   .tolerance = options->tolerance,
                                   .tolerance_reason = "as given"};
    if (options->tolerance < 0)
        derive_tolerance(subjects, verification, arena);
    verifier.scenarios = choose_scenarios((const Model *[]){subjects[0].model, subjects[1].model},
                                          verifier.outlines, &verifier.calling, arena);
    bool needs_ops = uses_own_operators(subjects[0].model) || uses_own_operators(subjects[1].model);
    bool ok = (!needs_ops || runtime_add_operators(verifier.runtime, options->ops_library, err)) &&
              run_model(&verifier, 0, verification->tolerance) &&
              run_model(&verifier, 1, verification->tolerance);
    runtime_close(verifier.runtime);
    if (ok)
        judge(&verifier, verification);
    return ok;
}
