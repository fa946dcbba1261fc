/* --quantize-as and --quantize-exclude: which weights they mean. This is settled before any pass
 * renames or packs a weight. */
#include "passes/passes.h"

#include "base/glob.h"
#include "model/constant.h"
#include "model/lookup.h"
#include "passes/quantize/quantizer.h"
#include "survey/weight_roles.h"

/* The constant that a node multiplies by or looks up, or NULL. */
static const Value *weight_at(const Node *node, int index)
{
    Value *operand = view_weight_at(node, index).data;
    return operand ? constant_source(operand) : NULL;
}

static bool assign_if_named(Rewriter *rw, const QuantizeRule *rule, const char *name,
                            const Value *weight)
{
    bool matches = weight && glob_matches(rule->selector, name);
    if (matches)
        assign_encoding(rw->exclusions, weight, rule->encoding, rule->option);
    return matches;
}

/* A Constant goes by its output's name, and a MatMul's name stands for its weight. */
static bool assign_by_name(Rewriter *rw, const QuantizeRule *rule)
{
    bool matches = false;
    EACH_GRAPH (graph, rw->model) {
        EACH (weight, graph->initializers)
            matches |= assign_if_named(rw, rule, (*weight)->name, *weight) ||
                       ((*weight)->slice &&
                        assign_if_named(rw, rule, (*weight)->derived_from->name, *weight));
        EACH_NODE (node, graph) {
            if (node->op == OP_Constant && output(node, 0))
                matches |= assign_if_named(rw, rule, output(node, 0)->name, output(node, 0));
            else if (op_is(node->op, IS_MATMUL))
                matches |= assign_if_named(rw, rule, node->name, weight_at(node, 0));
        }
    }
    return matches;
}

static bool assign_by_role(Rewriter *rw, const QuantizeRule *rule, const WeightRoles *roles)
{
    bool matches = false;
    EACH_GRAPH (graph, rw->model) {
        EACH_NODE (node, graph) {
            for (int i = 0; i < weight_count(node); i++) {
                if (!weight_at(node, i) || !has_role(roles, node, rule->selector))
                    continue;
                assign_encoding(rw->exclusions, weight_at(node, i), rule->encoding, rule->option);
                matches = true;
            }
        }
    }
    return matches;
}

static bool apply_rules(Rewriter *rw)
{
    WeightRoles roles = find_weight_roles(rw->model, rw->arena);
    EACH (rule, rw->settings->quantize_rules) {
        bool is_role = rule->takes_roles && is_among(role_words(rw->arena), rule->selector);
        if (is_role ? assign_by_role(rw, rule, &roles) : assign_by_name(rw, rule))
            continue;
        if (is_role)
            return fail(rw->err, "%s: %s: no weight was found to have the role '%s'",
                        rw->model->path, rule->option, rule->selector);
        return fail(rw->err, "%s: %s '%s' matches no weight and no MatMul%s%s", rw->model->path,
                    rule->option, rule->selector, rule->takes_roles ? "; the roles are " : "",
                    rule->takes_roles ? join(rw->arena, role_words(rw->arena), ", ") : "");
    }
    return true;
}

/* Passes that join weights look no further than a Concat, so it takes after its parts. */
static void pass_on_to_concats(Rewriter *rw)
{
    EACH_GRAPH (graph, rw->model) {
        EACH_NODE (node, graph) {
            const Value *weight = op_is(node->op, IS_MATMUL) ? weight_at(node, 0) : NULL;
            const Assignment *inherited = weight ? assignment_for(rw, weight) : NULL;
            if (inherited && !weight->tensor)
                copy_assignment(rw->exclusions, weight, inherited);
        }
    }
}

/* A table and its copy for the lm_head are stored once, so a format for either is for both. */
static bool agree_with_tied_weights(Rewriter *rw, const Matrix *table)
{
    EACH_GRAPH (graph, rw->model) {
        EACH_NODE (node, graph) {
            WeightView view = view_weight(node);
            Matrix weight;
            if (!read_linear_weight(&view, &weight))
                continue;
            const Assignment *own = assignment_for(rw, weight.source),
                             *other = assignment_for(rw, table->source);
            bool is_tied;
            if (own == other || (own && !own->encoding.format) ||
                (other && !other->encoding.format))
                continue;
            if (!check_tied(table, &weight, &rw->settings->workers, &is_tied, rw->err))
                return false;
            if (!is_tied)
                continue;
            copy_assignment(rw->exclusions, weight.source, later_of(own, other));
            copy_assignment(rw->exclusions, table->source, later_of(own, other));
        }
    }
    return true;
}

static bool tie_assignments(Rewriter *rw)
{
    FloatTables tables = find_float_tables(rw->model, rw->arena);
    EACH (table, tables)
        if (!agree_with_tied_weights(rw, &table->matrix))
            return false;
    return true;
}

bool assign_encodings(Rewriter *rw)
{
    const Calibration *calibration = rw->settings->calibration;
    bool fits_a_size = calibration && calibration->fits_a_size;
    if (!rw->settings->quantize_rules.count && !fits_a_size)
        return true;
    if (!apply_rules(rw))
        return false;
    pass_on_to_concats(rw);
    return (!fits_a_size || fit_to_size(rw)) && tie_assignments(rw);
}
