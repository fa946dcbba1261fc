/* Gives each expert a MatMul with a constant matrix, where its weight is gathered from a stack or
 * held by an operator. All that works on MatMuls then works on experts. */
#include "passes/passes.h"

#include "engine/dispatch.h"
#include "engine/encodings.h"
#include "passes/moe/reader.h"
#include "weights/rearrange.h"
#include "weights/reshape.h"

static Value *emit_product(Rewriter *rw, Value *rows, int64_t first, int64_t count,
                           const void *context)
{
    const Stack *stack = context;
    const Value *source = stack->sources.at[0];
    Arena *arena = &rw->model->arena;
    Value *weight =
        count == 1
            ? emit_slice_of_stack(source, first, tensor_stack_matrix(arena, stack->weight, first))
            : emit_weight_beside(source, arena_printf(rw->arena, "%s_rows", source->name),
                                 tensor_stack_rows(arena, stack->weight));
    return APPLY(MatMul, rows, emit_transpose(rw, weight, INTS(1, 0)));
}

static void unstack_gathered(Rewriter *rw, bool unstacks_all)
{
    Reader reader = {.rw = rw};
    Stack stack;
    Value *result = output(rw->root, 0);
    Value *x = read_gathered_product(&reader, result, &stack);
    if (!x || stack.weight->dims[2] == 1 ||
        !(unstacks_all || encoding_for(rw, stack.sources.at[0]).format))
        return;
    const int64_t *dims = stack.weight->dims;
    Value *rows = emit_reshape(rw, x, DIMS(dim_of(-1), dim_of(dims[2])));
    Value *ids = emit_cast(rw, emit_reshape(rw, reader.ids, DIMS(dim_of(-1))), I64);
    if (!is_index_below(ids, dims[0])) /* a negative index counts from the end */
        ids = APPLY(Mod, ids, emit_scalar(rw, I64, (double)dims[0]));
    Dispatch dispatch = {
        .experts = dims[0], .outputs = dims[1], .emit_product = emit_product, .context = &stack};
    bool is_column = x == input(rw->root, 1);
    replace(result, emit_on_axes(rw, OP_Unsqueeze, emit_dispatch(rw, dispatch, rows, ids),
                                 INTS(is_column ? 2 : 1), NO_ATTRS));
}

static bool has_router_for(const Graph *graph, int64_t experts)
{
    EACH_NODE (node, graph)
        if (node->op == OP_TopK && dim_is(last_dim(input(node, 0)), experts))
            return true;
    return false;
}

/* [E, n, K] @ [E, K, N], where the first may also be broadcast over the experts. */
static void unstack_batched(Rewriter *rw, bool unstacks_all)
{
    const Node *matmul = rw->root;
    Value *x = input(matmul, 0), *source = input(matmul, 1);
    const Tensor *weight = constant_of(source);
    if (!weight || weight->rank != 3 || !is_convertible(weight->dtype) || !weight->size ||
        weight->dims[0] < 2 || !(unstacks_all || encoding_for(rw, source).format) ||
        !has_router_for(matmul->graph, weight->dims[0]))
        return;
    bool is_copied = x->type.rank == 3 && dim_is(x->type.dims[0], weight->dims[0]);
    if (x->type.rank == 2)
        x = emit_on_axes(rw, OP_Unsqueeze, x, INTS(0), NO_ATTRS);
    if (!is_copied && (x->type.rank != 3 || !dim_is(x->type.dims[0], 1)))
        return;
    Stack stack = {.sources = IN(source),
                   .weight = tensor_matrix_transpose(&rw->model->arena, weight)};
    Values results = {0};
    for (int64_t expert = 0; expert < weight->dims[0]; expert++) {
        Value *own = is_copied ? emit_slice(rw, x, 0, expert, expert + 1) : x;
        PUSH(rw->arena, &results, emit_product(rw, own, expert, 1, &stack));
    }
    replace(output(matmul, 0), emit(rw, OP_Concat, results, ATTRS(INT(axis, 0))));
}

static void unstack(Rewriter *rw, bool unstacks_all)
{
    enum { FIRST_OPSET = 11 };
    if (opset_of(rw) < FIRST_OPSET)
        return;
    lower_moes(rw, unstacks_all);
    EACH_GRAPH (graph, rw->model) {
        EACH_NODE (node, graph) {
            rw->root = node;
            if (node->op == OP_MatMul && output(node, 0))
                (constant_of(input(node, 1)) ? unstack_batched : unstack_gathered)(rw,
                                                                                   unstacks_all);
        }
    }
}

bool unstack_quantized_experts(Rewriter *rw)
{
    unstack(rw, false);
    return true;
}

bool unstack_experts(Model *model, Error *err)
{
    Arena arena = {0};
    Table table = builtin_table(&arena);
    Settings settings = {.target = {.table = &table,
                                    .provider = find_provider(&table, "cpu"),
                                    .version = newest_release()}};
    Rewriter rw = {.model = model,
                   .settings = &settings,
                   .arena = &arena,
                   .err = err,
                   .shared = {.arena = &arena}};
    size_t nodes = model->nodes.count;
    unstack(&rw, true);
    bool ok = !rw.has_failed && (model->nodes.count == nodes || restore_invariants(model, err));
    arena_free(&arena);
    return ok;
}
