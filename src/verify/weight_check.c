#include "verify/weight_check.h"

#include "passes/passes.h"

#include <math.h>

/* With wider bounds, any row would pass for any other. */
static const double WIDEST_SLACK = 4;

static bool open_side(Pairing *pairing, const Subject *subjects, int side, bool is_tidied,
                      Error *err)
{
    model_free(pairing->models[side]);
    pairing->models[side] = open_subject(subjects[side].file, is_tidied, err);
    if (!pairing->models[side] ||
        (pairing->unstacks_experts && !unstack_experts(pairing->models[side], err)))
        return false;
    pairing->matrices[side] = find_matrices(pairing->models[side], &pairing->arena);
    pairing->precision = coarser_float(pairing->precision, coarsest_float(pairing->models[side]));
    pairing->constant_precision =
        coarser_float(pairing->constant_precision, coarsest_constant(pairing->models[side]));
    return true;
}

static bool has_quantized(StoredMatrices matrices)
{
    EACH (matrix, matrices)
        if ((*matrix)->grid.bits)
            return true;
    return false;
}

/* Stacks are compared as they are stored, which is no use once they are quantized. */
static bool may_have_quantized_experts(const Pairing *pairing)
{
    bool has_stacks = false, has_codes = false;
    for (int side = REFERENCE; side < SUBJECTS; side++) {
        has_codes |= has_quantized(pairing->matrices[side]);
        EACH (matrix, pairing->matrices[side])
            has_stacks |= (*matrix)->use == MATRIX_STACKED;
        EACH_GRAPH (graph, pairing->models[side])
            EACH_NODE (node, graph)
                if (node->op == OP_QMoE)
                    return true;
    }
    return has_stacks && has_codes;
}

static bool open_both(Pairing *pairing, const Subject *subjects, Error *err)
{
    return open_side(pairing, subjects, REFERENCE, false, err) &&
           open_side(pairing, subjects, CANDIDATE, false, err);
}

static bool match(Pairing *pairing, double slack, Error *err)
{
    int rounded = pairing->source == REFERENCE ? CANDIDATE : REFERENCE;
    note_calibration(pairing->matrices[rounded], pairing->models[rounded],
                     pairing->models[pairing->source], &pairing->arena);
    return match_weights(pairing->matrices[pairing->source], pairing->matrices[rounded],
                         pairing->precision, fmin(slack, WIDEST_SLACK), &pairing->arena,
                         &pairing->matches, err);
}

static bool has_unrelated(const WeightMatches *matches)
{
    EACH (fault, matches->faults)
        if (fault->is_unrelated)
            return true;
    return false;
}

static WeightCheck summarize(Pairing *pairing, double slack, Arena *arena)
{
    WeightCheck check = {.matrices = pairing->matches.matches.count};
    EACH (each, pairing->matches.matches) {
        pairing->shares_quantized_weights |= each->quantized && each->error > 0;
        if (each->counterparts.count)
            check.found++;
        if (each->error > check.worst_error) {
            check.worst_error = each->error;
            check.worst = matrix_label(each->source, arena);
        }
    }
    EACH (fault, pairing->matches.faults)
        PUSH(arena, &check.faults,
             (Remark){.subject = matrix_label(fault->matrix, arena),
                      .text = arena_printf(arena, "%s", fault->reason)});
    check.passes = !check.faults.count || isinf(slack);
    return check;
}

bool check_weights(const Subject subjects[SUBJECTS], const VerifyOptions *options, Pairing *pairing,
                   Arena *arena, WeightCheck *check, Error *err)
{
    *pairing = (Pairing){.precision = F32, .constant_precision = F32};
    if (!open_both(pairing, subjects, err))
        return false;
    pairing->unstacks_experts = may_have_quantized_experts(pairing);
    if (pairing->unstacks_experts && !open_both(pairing, subjects, err))
        return false;
    if (has_quantized(pairing->matrices[REFERENCE]) && !has_quantized(pairing->matrices[CANDIDATE]))
        pairing->source = CANDIDATE;
    if (!match(pairing, options->weight_slack, err))
        return false;
    /* A weight may show only once constants are folded. That takes a pass's word, so it comes last.
     */
    if (has_unrelated(&pairing->matches) &&
        !(open_side(pairing, subjects, pairing->source, true, err) &&
          match(pairing, options->weight_slack, err)))
        return false;
    *check = summarize(pairing, options->weight_slack, arena);
    return true;
}

bool make_twins(Pairing *pairing, Target cpu, Workers workers, bool is_changed[SUBJECTS],
                Error *err)
{
    for (int side = REFERENCE; side < SUBJECTS; side++) {
        TwinRecipe recipe = {.cpu = cpu,
                             .matrices = pairing->matrices[side],
                             .matches = side == pairing->source ? &pairing->matches : NULL,
                             .precision = pairing->constant_precision,
                             .workers = workers};
        if (!make_twin(pairing->models[side], &recipe, &is_changed[side], err))
            return false;
        is_changed[side] |= pairing->unstacks_experts;
    }
    return true;
}

void pairing_free(Pairing *pairing)
{
    for (int side = REFERENCE; side < SUBJECTS; side++)
        model_free(pairing->models[side]);
    arena_free(&pairing->arena);
}
