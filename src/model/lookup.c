#include "model/lookup.h"

#include "model/constant.h"
#include "model/fp4_lookup.h"
#include "shapes/call.h"
#include "weights/compare.h"
#include "weights/convert.h"

enum { LONGEST_CHAIN = 4 }; /* of nodes between a table and its lookup */

bool lookup_at(const Node *node, Lookup *lookup)
{
    if (node->op != OP_Gather && node->op != OP_GatherBlockQuantized &&
        node->op != OP_QuantizedGather)
        return false;
    *lookup = (Lookup){.table = view_weight(node), .indices = input(node, 1)};
    Value *decoded = view_fp4_lookup(node, &lookup->table);
    lookup->rows = decoded ? decoded : output(node, 0);
    int64_t axis = attr_int(node, node->op == OP_Gather ? "axis" : "gather_axis", 0);
    bool is_known = axis == 0 || wrap_axis(&axis, lookup->table.data->type.rank);
    lookup->axis = is_known ? (int)axis : -1;
    return true;
}

bool embedding_lookup_at(const Node *node, Lookup *lookup)
{
    return lookup_at(node, lookup) && lookup->axis == 0;
}

static bool leads_only_to_lookups(const Value *table, int steps)
{
    EACH_USE (use, table) {
        Lookup lookup;
        if (!use->node || use_index(use) != 0)
            return false;
        if (embedding_lookup_at(use->node, &lookup))
            continue;
        if (steps == 0 || !is_weight_preparation(use->node) ||
            !leads_only_to_lookups(output(use->node, 0), steps - 1))
            return false;
    }
    return true;
}

bool read_float_table(const Node *node, Lookup *lookup, Matrix *table)
{
    return embedding_lookup_at(node, lookup) && !is_fp4_decoding(node) &&
           read_matrix(&lookup->table, table) && !table->obstacle && table->rank == 2;
}

FloatTables find_float_tables(const Model *model, Arena *arena)
{
    FloatTables tables = {0};
    EACH_GRAPH (graph, model) {
        EACH_NODE (node, graph) {
            FloatTable table;
            if (read_float_table(node, &table.lookup, &table.matrix))
                PUSH(arena, &tables, table);
        }
    }
    return tables;
}

bool is_only_looked_up(const Value *table)
{
    return leads_only_to_lookups(table, LONGEST_CHAIN);
}

bool check_tied(const Matrix *table, const Matrix *weight, const Workers *workers, bool *is_tied,
                Error *err)
{
    const Tensor *rows = table->tensor;
    Dtype dtype = weight->tensor->dtype;
    Arena scratch = {0};
    /* An unrelated table is not narrowed, which could fail by overflowing. */
    if (rows->dtype != dtype &&
        (table->source == weight->source || keeps_precision(dtype, rows->dtype)))
        rows = tensor_convert(&scratch, rows, dtype, table->source->name);
    bool ok = tensors_equal(rows, weight->tensor, workers, is_tied, err);
    arena_free(&scratch);
    return ok;
}

static bool is_embedding_table(const Value *value)
{
    EACH_USE (use, value) {
        Lookup lookup;
        if (use->node && embedding_lookup_at(use->node, &lookup) && lookup.table.data == value)
            return constant_of(value) != NULL;
    }
    return false;
}

bool find_tied_table(const Graph *graph, const Tensor *weight, const Workers *workers,
                     Value **table, Error *err)
{
    *table = NULL;
    EACH (value, graph->initializers) {
        bool is_tied;
        if (!tensor_same_form((*value)->tensor, weight) || !is_embedding_table(*value))
            continue;
        if (!tensors_equal((*value)->tensor, weight, workers, &is_tied, err))
            return false;
        if (is_tied) {
            *table = *value;
            return true;
        }
    }
    return !graph->owner || find_tied_table(graph->owner->graph, weight, workers, table, err);
}
