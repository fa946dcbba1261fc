#include "engine/rewriter.h"

#include "base/text.h"
#include "engine/ledger.h"

size_t apply_rule(Rewriter *rw, Rule *rule)
{
    size_t taken = 0;
    EACH_GRAPH (graph, rw->model) {
        EACH_NODE (node, graph) {
            rw->root = node;
            if (!rw->has_failed && rule(rw))
                taken++;
        }
    }
    count_taken(rw, taken);
    return taken;
}

void count_taken(Rewriter *rw, size_t count)
{
    rw->tally->taken += count;
}

bool succeeds(Rewriter *rw, bool ok)
{
    if (!ok)
        rw->has_failed = true;
    return ok;
}

PRINTF(3, 0) static void record(Rewriter *rw, Refusals *list, const char *format, va_list args)
{
    Arena *arena = &rw->ledger->arena;
    const char *node = arena_printf(arena, "%s", node_label(rw->root));
    PUSH(arena, list,
         (Refusal){.node = node, .reason = arena_vprintf(arena, format, args), .layer = rw->layer});
}

bool decline(Rewriter *rw, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    record(rw, &rw->tally->left, format, args);
    va_end(args);
    return false;
}

bool decline_as_consequence(Rewriter *rw, const char *reason)
{
    decline(rw, "%s", reason);
    rw->tally->left.at[rw->tally->left.count - 1].is_consequence = true;
    return false;
}

bool fail_as_consequence(Rewriter *rw, const char *reason)
{
    rw->is_failure_a_consequence = true;
    return fail(rw->err, "%s", reason);
}

void add_remark(Rewriter *rw, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    record(rw, &rw->tally->remarks, format, args);
    va_end(args);
}

void add_notice(Rewriter *rw, const char *name, const char *format, ...)
{
    Arena *arena = &rw->ledger->arena;
    va_list args;
    va_start(args, format);
    Refusal notice = {.node = arena_printf(arena, "%s", name),
                      .reason = arena_vprintf(arena, format, args),
                      .layer = NO_LAYER,
                      .is_notice = true};
    va_end(args);
    PUSH(arena, &rw->tally->remarks, notice);
}

bool suggest(Rewriter *rw, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    rw->tally->left.at[rw->tally->left.count - 1].help =
        arena_vprintf(&rw->ledger->arena, format, args);
    va_end(args);
    return false;
}

bool already_done(Rewriter *rw)
{
    rw->tally->already++;
    return false;
}

void stand_down(Rewriter *rw, const char *reason)
{
    rw->tally->idle = arena_printf(&rw->ledger->arena, "%s", reason);
}

void warn_user(Rewriter *rw, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    add_warning(rw->ledger, "%s", arena_vprintf(rw->arena, format, args));
    va_end(args);
}

static void warn_with_reason(Rewriter *rw, const char *what, const Refusal *refusal)
{
    if (refusal->help)
        warn_user(rw, "%s: %s; try %s", what, refusal->reason, refusal->help);
    else
        warn_user(rw, "%s: %s", what, refusal->reason);
}

void warn_of_refusal(Rewriter *rw, const char *what)
{
    warn_with_reason(rw, what, &rw->tally->left.at[rw->tally->left.count - 1]);
}

void assume(Rewriter *rw, const char *id, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const char *text = arena_vprintf(&rw->ledger->arena, format, args);
    va_end(args);
    add_assumption(rw->ledger, (Assumption){.id = id, .text = text, .pass = rw->tally->pass});
}

void report_guarded(Rewriter *rw, const char *id, const char *text)
{
    EACH (assumption, rw->ledger->assumptions) {
        if (!equals(assumption->id, id))
            continue;
        assumption->is_guarded = true;
        if (text)
            assumption->text = arena_printf(&rw->ledger->arena, "%s", text);
    }
}

void report_guard_gives_nan(Rewriter *rw)
{
    rw->ledger->guard_gives_nan = true;
}

void advise(Rewriter *rw, const char *text)
{
    Ledger *ledger = rw->ledger;
    if (!is_among(ledger->advice, text))
        PUSH(&ledger->arena, &ledger->advice, arena_printf(&ledger->arena, "%s", text));
}

void report_quantized(Rewriter *rw, const Quantized *quantized)
{
    PUSH(&rw->ledger->arena, &rw->ledger->quantized, quantized);
}

void warn_if_fruitless(Rewriter *rw, const char *otherwise)
{
    const Tally *tally = rw->tally;
    const Refusal *first = tally->left.count ? tally->left.at : &(Refusal){.reason = otherwise};
    if (!tally->taken && !tally->already)
        warn_with_reason(rw, arena_printf(rw->arena, "%s was not applied", tally->pass), first);
}

/* Whether the user's other options would still be valid there. */
static bool suits_options(const Settings *settings, const Target *target, Dtype dtype)
{
    bool has_own_kernels =
        settings->opted_in[CAN_SPLIT_K] && target_can(target, CAN_SPLIT_K, dtype);
    EACH_FORMAT (format)
        if (asks_for_format(settings, format) && !has_own_kernels &&
            !runs_format(target, format, dtype))
            return false;
    return target_can(target, CAN_MATMUL, dtype) &&
           (!settings->dtype || target_can(target, CAN_MATMUL, settings->dtype));
}

/* Another type on this provider, or this type on another. Always false. */
static bool suggest_another_target(Rewriter *rw, Capability capability, Dtype dtype)
{
    const Dtype dtypes[] = {F32, F16, BF16};
    const Target *target = &rw->settings->target;
    Strings ways = {0};
    for (size_t i = 0; !ways.count && i < COUNT(dtypes); i++)
        if (target_can(target, capability, dtypes[i]) &&
            suits_options(rw->settings, target, dtypes[i]))
            PUSH(rw->arena, &ways, arena_printf(rw->arena, "--dtype %s", dtype_name(dtypes[i])));
    EACH (other, target->table->providers) {
        Target elsewhere = {.provider = *other, .version = target->version};
        if (target_can(&elsewhere, capability, dtype) &&
            suits_options(rw->settings, &elsewhere, dtype)) {
            PUSH(rw->arena, &ways, arena_printf(rw->arena, "--ep %s", (*other)->name));
            break;
        }
    }
    return ways.count && suggest(rw, "%s", join(rw->arena, ways, ", or "));
}

bool supports(Rewriter *rw, Capability capability, Dtype dtype)
{
    const Target *target = &rw->settings->target;
    if (target_can(target, capability, dtype))
        return true;
    const char *name = target->provider->name, *meaning = capability_meaning(capability);
    Version since = dtype ? provider_since(target->provider, capability, dtype) : NEVER;
    if (since != NEVER) {
        const char *version = format_version(rw->arena, since);
        decline(rw, "%s supports %s for %s only from ONNX Runtime %s", name, meaning,
                dtype_name(dtype), version);
        return suggest(rw, "--ort-version %s", version);
    }
    const char *types = provider_types(rw->arena, target->provider, capability, target->version);
    if (*types)
        decline(rw, "%s supports %s for %s, not for %s", name, meaning, types, dtype_name(dtype));
    else
        decline(rw, "%s does not support %s", name, meaning);
    return suggest_another_target(rw, capability, dtype);
}

bool supports_all(Rewriter *rw, Needs needs)
{
    for (int i = 0; i < needs.count; i++)
        if (!supports(rw, needs.capabilities[i], needs.dtype))
            return false;
    return true;
}

bool gains_from(Rewriter *rw, Capability capability, Dtype dtype)
{
    const Target *target = &rw->settings->target;
    if (!supports(rw, capability, dtype))
        return false;
    if (rw->is_required || target_gains(target, capability, dtype))
        return true;
    Version since = target->provider->slow_from[capability][dtype];
    decline(rw, "%s would be no faster on %s in %s%s%s", capability_meaning(capability),
            target->provider->name, dtype_name(dtype),
            since > OLDEST_RUNTIME ? " since ONNX Runtime " : "",
            since > OLDEST_RUNTIME ? format_version(rw->arena, since) : "");
    return suggest(rw, "--require %s to apply it anyway", rw->tally->pass);
}

bool rely_on(Rewriter *rw, Capability capability, Dtype dtype)
{
    const Target *target = &rw->settings->target;
    if (!target_can(target, capability, dtype))
        return false;
    rw->ledger->relied_on_release =
        MAX(rw->ledger->relied_on_release, provider_since(target->provider, capability, dtype));
    return true;
}

bool fits_target(Rewriter *rw, uint64_t size)
{
    const Provider *provider = rw->settings->target.provider;
    if (!provider->largest_tensor || size <= provider->largest_tensor)
        return true;
    return decline(rw, "the result would be %s, and %s accepts no tensor above %s",
                   format_size(rw->arena, size), provider->name,
                   format_size(rw->arena, provider->largest_tensor));
}

bool replace(Value *old, Value *replacement)
{
    bool is_new = !replacement->uses && !replacement->as_input && replacement->id > old->id &&
                  replacement->graph == old->graph;
    if (is_new && !is_graph_output(old))
        inherit_name(replacement, old);
    replace_value(old, replacement);
    if (old->producer)
        erase_if_dead(old->producer);
    return true;
}

void replace_results(Node *node, Value *const *replacements, size_t count)
{
    for (int i = 0; i < (int)count; i++)
        if (is_used(output(node, i)))
            replace(output(node, i), replacements[i]);
}
