/* Decides, for each attention, whether GroupQueryAttention computes the same on the target. */
#include "passes/attention/gqa_plan.h"

#include "attention/mask.h"
#include "attention/mixing.h"
#include "base/text.h"
#include "passes/attention/absorb.h"
#include "passes/passes.h"
#include "shapes/infer.h"
#include "weights/compare.h"

#include <inttypes.h>

/* The kernels refuse other sizes, and only when they first run. */
enum { HEAD_MULTIPLE = 8, ROTARY_MULTIPLE = 16 };

typedef struct Planner {
    Rewriter *rw;
    const Decoder *decoder;
    MaskChecker masks;
    const Node *const *mixers; /* NULL until they are needed */
    RopeTableMaker tables;
    Map owners; /* from the id of a cache of keys to a GqaPlan */
    bool must_refuse_padding;
    bool knows_if_static, could_be_static;
} Planner;

/* True if what the attention gives for padded tokens can reach no real token. */
static bool check_padding_is_ignored(Planner *planner, const Attention *attention, Error *why)
{
    const Decoder *decoder = planner->decoder;
    const Interface *interface = decoder->interface;
    if (!interface->mask)
        return true;
    /* Calls of one token mix them only through another state. Only the first may be padding, so
     * little is lost by refusing that. */
    if (dim_is(decoder->sizes[ROLE_SEQUENCE], 1)) {
        planner->must_refuse_padding |= interface->states.count > interface->kv_caches.count;
        return true;
    }
    if (!planner->mixers)
        planner->mixers = find_token_mixers(decoder, planner->rw->arena);
    const Node *mixer = planner->mixers[attention->result_node->id];
    /* A static cache was asked for, and needs the fusion. So the model does without padding. */
    if (mixer && planner->rw->settings->cache_layout == CACHE_STATIC)
        planner->must_refuse_padding = true;
    return !mixer || planner->must_refuse_padding ||
           fail(why,
                "fusing would change the values at padded positions, and %s '%s' may mix "
                "them into real tokens without a mask",
                mixer->type, node_label(mixer));
}

static bool find_query_and_key(Planner *planner, GqaPlan *plan, unsigned freedom)
{
    const Layer *layer = &plan->layer;
    const Decoder *decoder = planner->decoder;
    Arena *arena = planner->rw->arena;
    return find_qkv_source(decoder, layer->attention->query, layer->query_heads, layer->dtype,
                           MAY_SCALE | freedom, arena, &plan->query) &&
           find_qkv_source(decoder, layer->keys.appended, layer->cache_heads, layer->dtype, freedom,
                           arena, &plan->key);
}

static bool are_equal(Planner *planner, const RopeTables *a, const RopeTables *b)
{
    bool cos = false, sin = false;
    Rewriter *rw = planner->rw;
    const Workers *workers = &rw->settings->workers;
    if (b && a->origin == b->origin)
        succeeds(rw, tensors_equal(a->cos, b->cos, workers, &cos, rw->err) &&
                         tensors_equal(a->sin, b->sin, workers, &sin, rw->err));
    return cos && sin;
}

/* The cos and sin caches for the RoPE that queries and keys share, or NULL with the reason. */
static const RopeTables *tables_for(Planner *planner, const GqaPlan *plan, Error *why)
{
    const Rope *query = &plan->query.rope, *key = &plan->key.rope;
    const Target *target = &planner->rw->settings->target;
    Dtype dtype = plan->layer.dtype;
    if (!target_can(target, CAN_GQA_ROTARY, dtype) &&
        planner->rw->settings->cache_layout != CACHE_STATIC) {
        error_set(why, "%s does not support that", target->provider->name);
        return NULL;
    }
    if (plan->layer.query_heads.size % ROTARY_MULTIPLE || 2 * query->pairs % ROTARY_MULTIPLE) {
        error_set(why, "the head size or the rotary dimension is not a multiple of %d",
                  ROTARY_MULTIPLE);
        return NULL;
    }
    planner->tables.is_counted = was_lowered(plan);
    bool alike = query->pairs == key->pairs && query->interleaved == key->interleaved;
    const RopeTables *tables = alike ? make_rope_tables(&planner->tables, query, dtype, why) : NULL;
    if (!alike || (tables && !are_equal(planner, tables,
                                        make_rope_tables(&planner->tables, key, dtype, why)))) {
        error_set(why, "queries and keys get different RoPE");
        return NULL;
    }
    if (tables && target->provider->largest_tensor &&
        tables->cos->size > target->provider->largest_tensor) {
        error_set(why, "the cos and sin tables would be too large for %s", target->provider->name);
        return NULL;
    }
    return tables;
}

/* The node by which RoPE, or some other function of the position, enters a value after its MatMul.
 */
static const Node *find_rope_behind(const Decoder *decoder, const Value *value, int steps)
{
    const Node *node = value && is_activation(decoder, value) ? value->producer : NULL;
    if (!node || !steps || op_is(node->op, IS_MATMUL | IS_ATTENTION))
        return NULL;
    if (node->op == OP_RotaryEmbedding || node->op == OP_MsRotaryEmbedding)
        return node;
    for (int i = 0; node->op == OP_Mul && i < 2; i++)
        if (!is_activation(decoder, input(node, i)) &&
            !dim_is_number(element_count(input(node, i))))
            return node;
    const Node *found = find_rope_behind(decoder, input(node, 0), steps - 1);
    return found || !op_is(node->op, BROADCASTS)
               ? found
               : find_rope_behind(decoder, input(node, 1), steps - 1);
}

/* `why` is set if there is a RoPE, and it stays outside. */
static bool plan_query_and_key(Planner *planner, GqaPlan *plan, Error *why)
{
    enum { MOST_STEPS_TO_ROPE = 12 };
    if (!find_query_and_key(planner, plan, MAY_APPLY_ROPE))
        return false;
    if (plan->query.rope.pairs || plan->key.rope.pairs) {
        plan->tables = tables_for(planner, plan, why);
        return plan->tables || find_query_and_key(planner, plan, 0);
    }
    if (find_rope_behind(planner->decoder, plan->query.source, MOST_STEPS_TO_ROPE)) {
        const Node *node = plan->query.source->producer;
        error_set(why, "the queries come from %s '%s', which is no rotation of pairs of channels",
                  node->type, node_label(node));
    }
    return true;
}

static bool plan_qkv(Planner *planner, GqaPlan *plan)
{
    const Layer *layer = &plan->layer;
    Heads values = layer->cache_heads;
    values.size = layer->value_size;
    return (plan_query_and_key(planner, plan, &plan->why_rope_stays) &&
            find_qkv_source(planner->decoder, layer->values.appended, values, layer->dtype, 0,
                            planner->rw->arena, &plan->value)) ||
           decline(planner->rw,
                   "the shapes of its new queries, keys and values could not be inferred");
}

/* Whether static-cache would succeed, as far as can be told before any layer is planned. Without
 * position ids, the graph may need the cache's length. */
static bool could_be_static(Planner *planner)
{
    const Decoder *decoder = planner->decoder;
    const Interface *interface = decoder->interface;
    if (!interface->mask || !interface->positions ||
        interface->states.count > interface->kv_caches.count)
        return false;
    EACH (attention, decoder->attentions) {
        Layer layer;
        int64_t window;
        Error why;
        if (attention->obstacle || attention->node->op == OP_GroupQueryAttention ||
            !find_layer(decoder, attention, planner->rw->arena, &layer, &why) ||
            layer.query_heads.size % HEAD_MULTIPLE != 0 ||
            !check_mask(&planner->masks, &layer, &window, &why) ||
            !check_padding_is_ignored(planner, attention, &why))
            return false;
    }
    return true;
}

static bool suits_static_cache(Planner *planner)
{
    if (!planner->knows_if_static)
        planner->could_be_static = could_be_static(planner);
    planner->knows_if_static = true;
    return planner->could_be_static;
}

/* A static cache is built as this operator, which is lowered again where the target lacks it. */
static bool has_gqa_for(Planner *planner, GqaForm form)
{
    Rewriter *rw = planner->rw;
    if (rw->settings->cache_layout == CACHE_STATIC || supports_all(rw, gqa_needs(form)))
        return true;
    /* Where the cause is not this model's own, the user has most likely named the wrong target. */
    Needs plain = gqa_needs((GqaForm){.dtype = form.dtype, .takes_padding = form.takes_padding});
    if (provider_since(rw->settings->target.provider, CAN_GQA, NO_DTYPE) != NEVER &&
        !target_has_all(&rw->settings->target, plain))
        warn_of_refusal(rw, "attention is not fused into GroupQueryAttention");
    else if (form.cache_grows &&
             !target_can(&rw->settings->target, CAN_GQA_GROWING_CACHE, form.dtype) &&
             suits_static_cache(planner))
        suggest(rw, "--features static-cache");
    return false;
}

/* The operator has one head size, so narrower values are padded with zeros. A growing cache is then
 * copied twice more in each call, which pays only where no other operator takes it as it is. */
static bool can_pad_values(Rewriter *rw, const Layer *layer)
{
    const Node *node = layer->attention->node;
    if (layer->value_size == layer->cache_heads.size)
        return true;
    if (layer->value_size > layer->cache_heads.size)
        return decline(rw, "the values have a larger head size than the keys");
    bool is_served = !layer->attention->qk_matmul
                         ? target_has_all(&rw->settings->target, node_needs(node))
                         : layer->query_heads.count == layer->cache_heads.count && !layer->sinks;
    return !is_served || rw->settings->cache_layout == CACHE_STATIC || rw->is_required ||
           decline(
               rw,
               "the values have a smaller head size than the keys, and padding them would not pay");
}

static bool target_takes(Planner *planner, const GqaPlan *plan)
{
    Rewriter *rw = planner->rw;
    const Layer *layer = &plan->layer;
    GqaForm form = {.dtype = layer->dtype,
                    .head_size = layer->query_heads.size,
                    .has_window = plan->window != 0,
                    .has_softcap = layer->attention->softcap != 0,
                    .has_sinks = layer->sinks,
                    .cache_grows = !layer->keys.slots,
                    .shares_cache = plan->owner,
                    .takes_padding = planner->decoder->interface->mask};
    bool has_gqa =
        form.cache_grows ? has_gqa_for(planner, form) : supports_all(rw, gqa_needs(form));
    if (!has_gqa || !can_pad_values(rw, layer))
        return false;
    return layer->query_heads.size % HEAD_MULTIPLE == 0 ||
           decline(rw, "the head size %" PRId64 " is not a multiple of %d", layer->query_heads.size,
                   HEAD_MULTIPLE);
}

/* For an input that the Interface does not list: a local function may hide what is done with it. */
static bool may_be_cache(const Value *operand)
{
    return operand && operand->as_input && operand->type.rank == KV_RANK;
}

/* A cache that is kept newest first is not in the Interface, but its user knows it as a KV cache.
 */
static bool decline_without_cache(Rewriter *rw)
{
    EACH_NODE (node, rw->model->graph) {
        if (node->op == OP_Concat && node->input_count == 2 && may_be_cache(input(node, 1)) &&
            !may_be_cache(input(node, 0)) && is_graph_output(output(node, 0)) &&
            axis_of((Call){.node = node}, 0) == KV_LENGTH_AXIS)
            return decline(rw,
                           "Concat '%s' puts the new tokens before the KV cache '%s', and "
                           "GroupQueryAttention puts them after it",
                           node_label(node), input(node, 1)->name);
    }
    return decline(
        rw, "the model has no KV cache of shape [batch, heads, past, head size] among its inputs");
}

/* The first layer that reads a cache is the one that updates it. */
static bool find_owner(Planner *planner, GqaPlan *plan)
{
    const Layer *layer = &plan->layer;
    void **slot = map_slot(&planner->owners, &layer->keys.past->id, sizeof layer->keys.past->id);
    plan->owner = *slot;
    if (!plan->owner)
        *slot = plan;
    return !plan->owner ||
           (plan->owner->layer.values.past == layer->values.past &&
            layer->value_size == layer->cache_heads.size) ||
           decline(planner->rw, "it shares another layer's keys, and not values of the same size");
}

static bool plan_layer(Planner *planner, const Attention *attention, GqaPlan *plan)
{
    Rewriter *rw = planner->rw;
    const Decoder *decoder = planner->decoder;
    if (attention->node->op == OP_GroupQueryAttention)
        return has_gqa_for(planner, (GqaForm){.dtype = attention->query->type.dtype}) &&
               already_done(rw);
    if (attention->node->graph->owner)
        return decline(rw, "the attention is inside a branch or loop, whose other paths expect the "
                           "export's KV cache layout");
    if (attention->obstacle)
        return decline(rw, "%s", attention->obstacle);
    if (!decoder->interface->kv_caches.count)
        return decline_without_cache(rw);
    if (!decoder->interface->tokens)
        return decline(
            rw,
            "no input holds token ids [batch, sequence] or embeddings [batch, sequence, hidden]");
    if (decoder->interface->mask && dim_is_number(last_dim(decoder->interface->mask)))
        return decline(rw, "the attention mask '%s' has a fixed width",
                       decoder->interface->mask->name);
    Error why;
    if (!find_layer(decoder, attention, rw->arena, &plan->layer, &why) ||
        !check_mask(&planner->masks, &plan->layer, &plan->window, &why) ||
        (!was_lowered(plan) && !check_padding_is_ignored(planner, attention, &why)))
        return decline(rw, "%s", why.message);
    return may_absorb(rw, attention, plan->layer.dtype) && find_owner(planner, plan) &&
           target_takes(planner, plan) && plan_qkv(planner, plan);
}

typedef VEC(GqaPlan *) GqaPlans;

static const GqaPlan *owner_of(const GqaPlan *plan)
{
    return plan->owner ? plan->owner : plan;
}

static void point_at(Rewriter *rw, const Decoder *decoder, const Attention *attention)
{
    rw->root = attention->node;
    rw->layer = (int)(attention - decoder->attentions.at);
}

/* Fusing changes what a cache holds. So the layers that read one are fused all or none, and RoPE
 * moves inside for all or for none. */
static bool fits_other_readers(Planner *planner, GqaPlans plans, GqaPlan *plan)
{
    Rewriter *rw = planner->rw;
    Layers layers = {0};
    const GqaPlan *without_rope = NULL;
    EACH (other, plans) {
        if (owner_of(*other) != owner_of(plan))
            continue;
        PUSH(rw->arena, &layers, &(*other)->layer);
        without_rope = (*other)->tables ? without_rope : *other;
    }
    Error why;
    if (!check_cache_readers(layers, rw->arena, &why))
        return decline(rw, "%s", why.message);
    if (!plan->tables || !without_rope)
        return true;
    plan->tables = NULL;
    error_set(&plan->why_rope_stays, "it does so in another layer with the same KV cache");
    /* The operands themselves are sources that always fit. */
    return succeeds(rw, find_query_and_key(planner, plan, 0) ||
                            fail(rw->err,
                                 "the shapes of the queries and keys of '%s' could not be inferred",
                                 node_label(rw->root)));
}

/* Cross attention and an encoder's could never be GroupQueryAttention. */
static bool is_candidate(Planner *planner, const Attention *attention)
{
    const Decoder *decoder = planner->decoder;
    if (is_cross_attention(decoder, attention))
        return false;
    EACH (value, planner->rw->model->graph->inputs)
        if (state_of(*value) || (may_be_cache(*value) && *value != decoder->interface->tokens))
            return true;
    return attention->node->op == OP_GroupQueryAttention ||
           (decoder->interface->tokens &&
            is_causal_in_prompt(decoder, attention, planner->rw->arena));
}

static GqaPlans plan_layers(Planner *planner)
{
    Rewriter *rw = planner->rw;
    const Decoder *decoder = planner->decoder;
    GqaPlans alone = {0}, together = {0};
    EACH (attention, decoder->attentions) {
        GqaPlan *plan = NEW(rw->arena, GqaPlan, 1);
        point_at(rw, decoder, attention);
        if (is_candidate(planner, attention) && plan_layer(planner, attention, plan))
            PUSH(rw->arena, &alone, plan);
    }
    EACH (plan, alone) {
        point_at(rw, decoder, (*plan)->layer.attention);
        if (fits_other_readers(planner, alone, *plan))
            PUSH(rw->arena, &together, *plan);
    }
    return together;
}

/* A call may reach attention through other functions, so any call that takes a cache counts. */
static void decline_functions(Rewriter *rw, const Decoder *decoder)
{
    EACH_NODE (node, rw->model->graph) {
        bool takes_cache = false;
        for (int i = 0; i < node->input_count; i++)
            takes_cache |= may_be_cache(input(node, i));
        rw->root = node;
        const Function *function = function_called_by(node);
        if (function && (function->attends || (takes_cache && !decoder->attentions.count &&
                                               model_attends_in_functions(rw->model)))) {
            decline(rw, "the attention is inside the local function '%s'", node->type);
        }
    }
}

/* A mask may tell packed sequences apart by their positions. */
static bool loses_positions(const Decoder *decoder, const GqaPlan *plan)
{
    Sources positions = sources_of(&decoder->flow, decoder->interface->positions);
    EACH (term, plan->layer.attention->masks)
        if (sources_of(&decoder->flow, term->mask) & positions)
            return true;
    return plan->tables && positions;
}

static void limit_gaps(Demands *demands, int64_t width)
{
    demands->gapless_beyond = demands->has_gap_limit ? MIN(demands->gapless_beyond, width) : width;
    demands->has_gap_limit = true;
}

/* Those of the operator itself, however the tokens are stored. */
static void note_limits(Rewriter *rw, const Decoder *decoder, const RopeTables *tables)
{
    if (!dim_is(decoder->sizes[ROLE_BATCH], 1))
        assume(
            rw, "batch-continuation",
            "Adding several tokens to a non-empty KV cache (chunked prefill) needs batch size 1.");
    if (tables && !tables->stored_cos)
        assume(rw, "max-seq-len",
               "A sequence may have at most %" PRId64
               " tokens, the length of the RoPE tables (--max-seq-len).",
               tables->cos->dims[0]);
}

static void note_assumptions(const Planner *planner, const GqaPlan *plan)
{
    Rewriter *rw = planner->rw;
    const Decoder *decoder = planner->decoder;
    const RopeTables *tables = plan->tables;
    if (was_lowered(plan)) {
        note_limits(rw, decoder, tables);
        return;
    }
    Demands *demands = &rw->model->interface.demands;
    demands->are_new = true;
    demands->refuses_padding = planner->must_refuse_padding;
    if (demands->refuses_padding)
        assume(rw, "no-padding", "Do not pad: the model would mix the padding into real tokens.");
    else if (decoder->interface->mask && rw->settings->pads_right)
        assume(rw, "right-padding", "Pad batches on the right.");
    if (decoder->interface->mask)
        assume(rw, "padding-first-call",
               "The attention mask must hold only 0 and 1, and only the first call may contain "
               "padding.");
    if (decoder->interface->mask || tables)
        assume(rw, "cache-fed-back",
               "Pass each present output back unchanged as the next past input; its contents "
               "differ from the export's KV cache.%s",
               decoder->interface->mask ? " Do not mask out a token that is in it." : "");
    if (loses_positions(decoder, plan)) {
        demands->consecutive_positions = true;
        assume(rw, "consecutive-positions",
               "Position ids must go up by one from token to token, not counting padding.");
    }
    note_limits(rw, decoder, tables);
    bool counts_slots = tables && tables->origin == FROM_SLOTS;
    if (decoder->interface->mask && (plan->window || counts_slots)) {
        limit_gaps(demands, counts_slots ? 0 : plan->window);
        assume(rw, "mid-row-padding",
               "If you decode after a right-padded prompt, results can differ from the export's: "
               "the padding no longer counts towards a sliding window, or towards positions that "
               "the graph computes.");
    }
}

/* A new GroupQueryAttention only counts the mask, so the model now wants right padding. Unless the
 * user has settled for that, the pass's next stage restores what the model took before. */
static void update_padding(Rewriter *rw, const Decoder *decoder, Nodes gqas)
{
    Interface *interface = &rw->model->interface;
    if (!gqas.count || !interface->mask)
        return;
    if (!rw->settings->pads_right && !dim_is(decoder->sizes[ROLE_SEQUENCE], 1)) {
        /* Layers that an earlier run fused may have settled for it. */
        bool was_right = interface->padding == PADDING_ON_THE_RIGHT;
        PendingPadding pending = {.gqas = gqas,
                                  .restored = was_right ? PADDING_ON_THE_RIGHT : PADDING_ANYWHERE};
        rw->state = arena_copy(&rw->model->arena, &pending, 1, sizeof pending);
    }
    interface->padding = PADDING_ON_THE_RIGHT;
}

static bool fuse_layers(const Decoder *decoder, void *context)
{
    Rewriter *rw = context;
    const Settings *settings = rw->settings;
    Planner planner = {
        .rw = rw,
        .decoder = decoder,
        .masks = {.decoder = decoder,
                  .verdicts = {.arena = rw->arena},
                  .context = settings->max_seq_len},
        .tables = {.decoder = decoder,
                   .arena = &rw->model->arena,
                   .length = settings->max_seq_len,
                   .known = {.arena = rw->arena}},
        .owners = {.arena = rw->arena},
    };
    decline_functions(rw, decoder);

    GqaPlans plans = plan_layers(&planner);
    EACH (each, plans) {
        const GqaPlan *plan = *each;
        point_at(rw, decoder, plan->layer.attention);
        if (plan->tables && !plan->tables->stored_cos && settings->max_seq_len_trouble)
            return fail(rw->err, "%s; correct the file, or give --max-seq-len",
                        settings->max_seq_len_trouble->message);
        if (!plan->tables && *plan->why_rope_stays.message)
            add_remark(rw, "RoPE stays outside GroupQueryAttention: %s",
                       plan->why_rope_stays.message);
        note_assumptions(&planner, plan);
    }

    GqaEmitter emitter = {
        .rw = rw, .decoder = decoder, .masks = &planner.masks, .tables = {.arena = rw->arena}};
    Nodes gqas = {0};
    /* Last first, since a plan may name the result of an earlier layer. */
    for (size_t i = plans.count; i > 0; i--) {
        Node *gqa = emit_gqa_plan(&emitter, plans.at[i - 1]);
        if (!was_lowered(plans.at[i - 1]))
            PUSH(&rw->model->arena, &gqas, gqa);
    }
    count_taken(rw, plans.count);
    update_padding(rw, decoder, gqas);
    return true;
}

bool fuse_gqa(Rewriter *rw)
{
    return visit_decoder(rw->model, rw->arena, fuse_layers, rw);
}
