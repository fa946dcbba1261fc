/* Which targets run which formats, and what to tell a user whose target does not. */
#include "passes/quantize/quantizer.h"

#include "base/text.h"
#include "passes/passes.h"
#include "target/fpa_intb.h"

void warn_if_lowered(Rewriter *rw, Needs needs)
{
    const Target *target = &rw->settings->target;
    if (result_uses(rw->settings, CAN_SPLIT_K, needs.dtype) ||
        !target_can(target, needs.capabilities[0], needs.dtype))
        return;
    for (int i = 1; i < needs.count; i++)
        if (!target_can(target, needs.capabilities[i], needs.dtype))
            warn_user(rw,
                      "%s lacks %s, so such weights are dequantized in every call; try another "
                      "--block-size",
                      target->provider->name, capability_meaning(needs.capabilities[i]));
}

/* The options under which a provider runs the format, or NULL if none of its releases does. */
static const char *options_for_provider(Rewriter *rw, const Provider *provider,
                                        const Format *format, Dtype dtype)
{
    Target newest = {.provider = provider, .version = NEVER - 1};
    Target chosen = {.provider = provider, .version = rw->settings->target.version};
    Dtype fitting = runs_format(&newest, format, dtype) ? dtype : F16;
    if (!runs_format(&newest, format, fitting) || !target_can(&newest, CAN_MATMUL, fitting))
        return NULL;
    const char *options = arena_printf(rw->arena, "--ep %s%s", provider->name,
                                       fitting == dtype ? "" : " --dtype f16");
    if (runs_format(&chosen, format, fitting))
        return options;
    Version since = provider_since(provider, capability_for(format), fitting);
    return arena_printf(rw->arena, "%s --ort-version %s", options,
                        format_version(rw->arena, since));
}

bool refuse_format(Rewriter *rw, const Format *format, Dtype dtype)
{
    const Target *target = &rw->settings->target;
    Strings ways = {0};
    if (provider_since(target->provider, CAN_SPLIT_K, NO_DTYPE) != NEVER)
        PUSH(rw->arena, &ways,
             target_can(target, CAN_SPLIT_K, dtype) ? "--features split-k"
                                                    : "--features split-k --dtype f16");
    const char *option = format == rw->settings->encoding.format ? "--quantize " : "";
    EACH_FORMAT (other)
        if (runs_format(target, other, dtype))
            PUSH(rw->arena, &ways, arena_printf(rw->arena, "%s%s", option, other->name));
    EACH (provider, target->table->providers) {
        const char *options = options_for_provider(rw, *provider, format, dtype);
        if (options)
            PUSH(rw->arena, &ways, options);
    }
    return fail(rw->err,
                "%s on ONNX Runtime %s cannot run %s weights with %s activations; try one of: %s",
                target->provider->name, format_version(rw->arena, target->version), format->name,
                dtype_name(dtype), join(rw->arena, ways, ", "));
}

bool advise_on_kernels(Rewriter *rw)
{
    FpaIntb kernels = fpa_intb_for(rw->model);
    Version since =
        provider_since(rw->settings->target.provider, CAN_NBITS_FPA_INTB, kernels.dtype);
    if (kernels.dtype == NO_DTYPE || since == NEVER)
        return true;
    if (kernels.spoiler)
        advise(rw,
               arena_printf(rw->arena,
                            "Leave ONNX Runtime's fpA_intB kernels off. They give NaN for '%s', "
                            "whose count of inputs is no multiple of 64.",
                            node_label(kernels.spoiler)));
    else
        advise(rw, arena_printf(rw->arena,
                                "ONNX Runtime %s and later have faster kernels for these weights. "
                                "Turn them on with:\n"
                                "  options.add_session_config_entry(\"" FPA_INTB_ENTRY "\", \"1\")",
                                format_version(rw->arena, since)));
    return true;
}
