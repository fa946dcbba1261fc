/* The per-head RMS norms of queries and keys (Qwen3, Gemma 3) move into GroupQueryAttention. */
#include "passes/passes.h"

#include "attention/decoder.h"
#include "engine/build.h"
#include "shapes/infer.h"

/* The RMS norm over each head that `heads` comes from, and in *x what that reads. */
static const Node *head_norm(Value *heads, Dim head_size, Value **x)
{
    const Node *join = made_by(heads, OP_Reshape), *norm = join ? input(join, 0)->producer : NULL;
    if (!norm || (norm->op != OP_RMSNormalization && norm->op != OP_SimplifiedLayerNormalization))
        return NULL;
    const Node *split = made_by(input(norm, 0), OP_Reshape);
    const Value *scale = input(norm, 1);
    *x = split ? input(split, 0) : NULL;
    bool is_per_head = split && same_shape(*x, heads) &&
                       dim_equal(last_dim(input(norm, 0)), head_size) &&
                       axis_of((Call){.node = norm}, -1) == input(norm, 0)->type.rank - 1 &&
                       has_shape(scale, 1, &head_size) && scale->type.dtype == (*x)->type.dtype;
    return is_per_head ? norm : NULL;
}

/* GQA(norm(q, a), norm(k, b), ...)  =>  GQA(q, k, ..., a, b) */
static bool fuse_qk_norm(Rewriter *rw)
{
    Node *gqa = rw->root;
    if (gqa->op != OP_GroupQueryAttention)
        return false;

    if (input(gqa, GQA_QUERY_NORM))
        return already_done(rw);
    if (!input(gqa, GQA_KEY) || !input(gqa, GQA_PAST_KEY))
        return false;
    Value *query, *key;
    Dim size = last_dim(input(gqa, GQA_PAST_KEY));
    const Node *query_norm = head_norm(input(gqa, GQA_QUERY), size, &query);
    const Node *key_norm = head_norm(input(gqa, GQA_KEY), size, &key);
    GqaForm form = gqa_form(gqa);
    form.has_norms = true;
    if (!query_norm || !key_norm || !supports_all(rw, gqa_needs(form)))
        return false;
    float epsilon = attr_float(query_norm, "epsilon", 1e-5F);
    if (epsilon != attr_float(key_norm, "epsilon", 1e-5F))
        return decline(rw, "the Q and K norms have different epsilons");
    set_input(gqa, GQA_QUERY, query);
    set_input(gqa, GQA_KEY, key);
    set_input(gqa, GQA_QUERY_NORM, input(query_norm, 1));
    set_input(gqa, GQA_KEY_NORM, input(key_norm, 1));
    set_attr(gqa, (Attr)FLOAT(qk_norm_epsilon, epsilon));
    return true;
}

bool fuse_qk_norms(Rewriter *rw)
{
    Decoder decoder = find_decoder(rw->model, rw->arena);
    EACH (attention, decoder.attentions) {
        rw->root = attention->node;
        rw->layer = (int)(attention - decoder.attentions.at);
        if (fuse_qk_norm(rw))
            count_taken(rw, 1);
    }
    return true;
}
