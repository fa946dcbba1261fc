/* Roles come from what a graph computes, and else from the names that exporters use. A wrong guess
 * hides nothing: both models still get the same inputs. */
#include "verify/plan.h"

#include "base/text.h"

Value *input_named(const Graph *graph, const char *name)
{
    EACH (value, graph->inputs)
        if (equals((*value)->name, name))
            return *value;
    return NULL;
}

const Output *output_named(const Graph *graph, const char *name)
{
    EACH (out, graph->outputs)
        if (equals((*out)->use.value->name, name))
            return *out;
    return NULL;
}

const char *axis_key(const Value *input, int axis, Arena *arena)
{
    const char *name = input->as_input->dims[axis].name;
    return name && *name ? name : arena_printf(arena, "%s[%d]", input->name, axis);
}

int64_t size_in(const Map *sizes, const char *key)
{
    const int64_t *size = map_get_name(sizes, key);
    return size ? *size : 0;
}

void set_size(Map *sizes, const char *key, int64_t size)
{
    *map_name_slot(sizes, key) = arena_copy(sizes->arena, &size, 1, sizeof size);
}

/* ---- Tokens and states ---- */

static bool is_fed(const Value *input)
{
    const Declaration *declared = input->as_input;
    return !input->tensor && dtype_bits(declared->dtype) > 0 && declared->rank >= 0 &&
           declared->rank <= MAX_RANK;
}

/* Names come first here, since they are what callers go by. */
static const Output *present_for(const Value *input, Arena *arena)
{
    static const struct {
        const char *past, *present;
    } conventions[] = {
        {.past = "past_key_values", .present = "present"},
        {.past = "past_key_values", .present = "cache"},
        {.past = "past", .present = "present"},
    };
    for (size_t i = 0; i < COUNT(conventions); i++) {
        const char *past = conventions[i].past, *at = strstr(input->name, past);
        const Output *out =
            at ? output_named(input->graph,
                              arena_printf(arena, "%.*s%s%s", (int)(at - input->name), input->name,
                                           conventions[i].present, at + strlen(past)))
               : NULL;
        if (out)
            return out;
    }
    return state_of(input) ? state_of(input)->output : NULL;
}

static bool has_states(const Model *model, Arena *arena)
{
    EACH (value, model->graph->inputs)
        if (is_fed(*value) && present_for(*value, arena))
            return true;
    return false;
}

/* Ids [batch, new], or embeddings [batch, new, width] where those are not just any floats. */
static const Value *find_tokens(const Model *model, Arena *arena)
{
    const Interface *interface = &model->interface;
    const Value *candidates[] = {interface->tokens, input_named(model->graph, "input_ids"),
                                 input_named(model->graph, "inputs_embeds"),
                                 interface->ids.count ? interface->ids.at[0] : NULL};
    bool is_recurrent = has_states(model, arena);
    for (size_t i = 0; i < COUNT(candidates); i++) {
        const Value *value = candidates[i];
        if (!value || !is_fed(value) || (i + 1 == COUNT(candidates) && !is_recurrent))
            continue;
        const Declaration *declared = value->as_input;
        if (dtype_is_index(declared->dtype)
                ? declared->rank == 2
                : declared->rank == 3 && (is_recurrent || interface->mask))
            return value;
    }
    return NULL;
}

/* Exporters leave sizes symbolic that the graph, or the state's output, fixes all the same. */
static void note_state(InputSpec *spec, const Value *input, const Output *present)
{
    const Declaration *declared = input->as_input;
    spec->role = STATE_INPUT;
    spec->is_kv_cache |= is_kv_cache(input) && declared->rank == KV_RANK;
    if (spec->is_kv_cache && !spec->head_size && declared->rank == KV_RANK &&
        dim_is_number(input->type.dims[KV_SIZE_AXIS]))
        spec->head_size = input->type.dims[KV_SIZE_AXIS].constant;
    if (present && !spec->present)
        spec->present = present->use.value->name;
    for (int axis = 1; axis < declared->rank; axis++) {
        if (spec->is_kv_cache && axis == KV_LENGTH_AXIS)
            continue;
        if (dim_is_number(input->type.dims[axis]))
            spec->sizes[axis] = input->type.dims[axis].constant;
        else if (present && present->declared->rank == declared->rank)
            spec->sizes[axis] = MAX(spec->sizes[axis], present->declared->dims[axis].size);
    }
}

/* ---- Other roles ---- */

static bool are_named_alike(DeclaredDim a, DeclaredDim b)
{
    return a.name && b.name && *a.name && equals(a.name, b.name);
}

/* Whether a mask is as wide as some other sequence than the tokens, such as an encoder's states. */
static bool masks_a_source(const CallPlan *plan, const Value *mask, const Value *tokens)
{
    DeclaredDim width = mask->as_input->dims[1];
    if (are_named_alike(width, tokens->as_input->dims[1]) || !plan->generates)
        return false;
    EACH (value, mask->graph->inputs) {
        const Declaration *declared = (*value)->as_input;
        if (is_fed(*value) && declared->rank == 3 && dtype_is_float(declared->dtype) &&
            !state_of(*value) && are_named_alike(declared->dims[1], width))
            return true;
    }
    return strstr(mask->name, "encoder") != NULL;
}

static bool picks_a_branch(const Value *input)
{
    if (input->as_input->dtype != BOOL || input->as_input->rank > 1)
        return false;
    EACH_USE (use, input)
        if (use->node && use->node->op == OP_If)
            return true;
    return strstr(input->name, "use_cache") != NULL;
}

/* Wider than the Interface's positions: those that are embedded, as in GPT-2, count too. */
static bool may_be_positions(const CallPlan *plan, const Value *input, const Value *tokens,
                             int64_t limit)
{
    const Declaration *declared = input->as_input;
    if (!dtype_is_index(declared->dtype) || declared->rank < 1 || declared->rank > 3)
        return false;
    int64_t length = declared->dims[declared->rank - 1].size;
    if (length >= 0 && length != tokens->as_input->dims[1].size)
        return false;
    if (input == input->graph->model->interface.positions || strstr(input->name, "position"))
        return true;
    return plan->generates && declared->rank > 1 && length < 0 &&
           (limit == UNKNOWN_SIZE || limit >= SMALLEST_POSITION_TABLE);
}

static InputRole role_of(const CallPlan *plan, const Value *input, const Value *tokens,
                         int64_t limit)
{
    if (picks_a_branch(input))
        return BRANCH_INPUT;
    if (!tokens)
        return OTHER_INPUT;
    if (input == tokens)
        return TOKENS_INPUT;
    bool is_mask = input == input->graph->model->interface.mask || strstr(input->name, "mask");
    if (is_mask && input->as_input->rank == 2)
        return masks_a_source(plan, input, tokens) ? SOURCE_MASK_INPUT : MASK_INPUT;
    return !is_mask && may_be_positions(plan, input, tokens, limit) ? POSITIONS_INPUT : OTHER_INPUT;
}

static AxisKind kind_by_name(const CallPlan *plan, DeclaredDim dim, const Value *tokens)
{
    if (are_named_alike(dim, tokens->as_input->dims[0]))
        return BATCH_AXIS;
    if (are_named_alike(dim, tokens->as_input->dims[1]))
        return NEW_AXIS;
    EACH (cache, tokens->graph->model->interface.kv_caches) {
        const Declaration *present = (*cache)->output ? (*cache)->output->declared : NULL;
        if (are_named_alike(dim, (*cache)->input->as_input->dims[KV_LENGTH_AXIS]))
            return PAST_AXIS;
        if (present && present->rank == KV_RANK &&
            are_named_alike(dim, present->dims[KV_LENGTH_AXIS]))
            return TOTAL_AXIS;
    }
    EACH (value, tokens->graph->inputs) {
        const InputSpec *spec = spec_of(plan, (*value)->name);
        if (spec && spec->role == MASK_INPUT && are_named_alike(dim, (*value)->as_input->dims[1]))
            return TOTAL_AXIS;
    }
    return FREE_AXIS;
}

/* An axis that its name does not place is one of tokens, unless it is an encoder's. */
static void place_axes(const CallPlan *plan, InputSpec *spec, const Value *input,
                       const Value *tokens)
{
    const Declaration *declared = input->as_input;
    bool is_of_source = plan->has_source_mask || strstr(input->name, "encoder");
    for (int axis = 0; axis < declared->rank; axis++) {
        AxisKind kind = tokens ? kind_by_name(plan, declared->dims[axis], tokens) : FREE_AXIS;
        if (kind == FREE_AXIS && axis == 0)
            kind = BATCH_AXIS;
        else if (kind == FREE_AXIS && plan->generates && !is_of_source && axis == 1)
            kind = NEW_AXIS;
        spec->axes[axis] = kind;
    }
}

/* The first model that finds a role for an input decides it, but either may know it as a mask. */
static void add_input(CallPlan *plan, Value *input, const Value *tokens, Arena *arena)
{
    void **slot = map_name_slot(&plan->specs, input->name);
    if (!*slot)
        *slot = arena_copy(arena, &(InputSpec){.limit = UNKNOWN_SIZE}, 1, sizeof(InputSpec));
    InputSpec *spec = *slot;
    if (!is_fed(input))
        return;
    spec->limit = shorter(spec->limit, lookup_limit(input));
    const Output *present = tokens && input != tokens ? present_for(input, arena) : NULL;
    if (present || (tokens && is_kv_cache(input))) {
        note_state(spec, input, present);
        return;
    }
    InputRole role = role_of(plan, input, tokens, spec->limit);
    if (spec->role == OTHER_INPUT || (spec->role == POSITIONS_INPUT && role == MASK_INPUT))
        spec->role = role;
    plan->has_mask |= spec->role == MASK_INPUT;
    plan->has_source_mask |= spec->role == SOURCE_MASK_INPUT;
}

static void add_limits(CallPlan *plan, Model *model, const Value *tokens, int side, Arena *arena)
{
    Outline outline = outline_model(model, arena);
    plan->context = shorter(plan->context, outline.context);
    EACH (layer, outline.layers)
        plan->window = MAX(plan->window, layer->window);
    if (side == REFERENCE) {
        plan->first_has_gqa = outline.has_gqa;
        plan->first_context = plan->context;
    }
    if (tokens) {
        plan->batch = MAX(plan->batch, tokens->as_input->dims[0].size);
        plan->length = MAX(plan->length, tokens->as_input->dims[1].size);
    }
}

CallPlan plan_calls(Model *const models[SUBJECTS], Arena *arena)
{
    CallPlan plan = {.specs = {.arena = arena}, .sizes = {.arena = arena}, .context = UNKNOWN_SIZE};
    for (int side = REFERENCE; !plan.tokens && side < SUBJECTS; side++) {
        const Value *tokens = find_tokens(models[side], arena);
        plan.tokens = tokens ? tokens->name : NULL;
    }
    plan.generates = plan.tokens && has_states(models[REFERENCE], arena);
    for (int side = REFERENCE; side < SUBJECTS; side++) {
        const Graph *graph = models[side]->graph;
        const Value *tokens = plan.tokens ? input_named(graph, plan.tokens) : NULL;
        if (tokens && (!is_fed(tokens) || tokens->as_input->rank < 2))
            tokens = NULL;
        add_limits(&plan, models[side], tokens, side, arena);
        EACH (value, graph->inputs)
            add_input(&plan, *value, tokens, arena);
        EACH (value, graph->inputs)
            if (is_fed(*value) &&
                (side == REFERENCE || !input_named(models[REFERENCE]->graph, (*value)->name)))
                place_axes(&plan, map_get_name(&plan.specs, (*value)->name), *value, tokens);
    }
    plan.has_only_kv_caches = true;
    EACH (value, models[REFERENCE]->graph->inputs) {
        const InputSpec *spec = spec_of(&plan, (*value)->name);
        plan.has_only_kv_caches &= spec->role != STATE_INPUT || spec->is_kv_cache;
    }
    return plan;
}
