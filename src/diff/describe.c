#include "diff/describe.h"

#include "base/text.h"
#include "diff/unmodelled.h"
#include "ir/print.h"

#include <inttypes.h>
#include <stdlib.h>

/* Before this IR version, every initializer was listed as an input too. */
enum { IR_WITH_UNLISTED_INITIALIZERS = 4 };

typedef struct Run {
    const char *name, *type;
    int prefix; /* the length of the name before its number */
    const char *suffix;
    long long first, last;
} Run;

typedef struct Runs {
    Arena *arena;
    VEC(Run *) runs;
    Map open; /* the latest Run for each type and name, less the name's number */
} Runs;

static void add_port(Runs *runs, const char *name, const Declaration *declared)
{
    Arena *arena = runs->arena;
    Buffer type = {0};
    print_declaration(&type, declared);
    name = printable(arena, name);
    char *suffix;
    int prefix = (int)strcspn(name, "0123456789");
    long long number = strtoll(name + prefix, &suffix, 10);
    Run run = {.name = name,
               .type = buffer_finish(&type, arena),
               .prefix = prefix,
               .suffix = suffix,
               .first = number,
               .last = number};
    void **slot = map_name_slot(
        &runs->open, arena_printf(arena, "%.*s\n%s\n%s", prefix, name, suffix, run.type));
    Run *open = *slot;
    if (open && number > 0 && open->last == number - 1) {
        open->last = number;
        return;
    }
    *slot = arena_copy(arena, &run, 1, sizeof run);
    PUSH(arena, &runs->runs, *slot);
}

static Ports ports_of(const Runs *runs)
{
    Ports ports = {0};
    EACH (each, runs->runs) {
        const Run *run = *each;
        const char *name = run->first == run->last
                               ? run->name
                               : arena_printf(runs->arena, "%.*s{%lld-%lld}%s", run->prefix,
                                              run->name, run->first, run->last, run->suffix);
        PUSH(runs->arena, &ports, (Port){.name = name, .type = run->type});
    }
    return ports;
}

Ports input_ports(const Model *model, Arena *arena)
{
    Runs runs = {.arena = arena, .open = {.arena = arena}};
    EACH (value, model->graph->inputs)
        if (!(*value)->tensor || model->ir_version >= IR_WITH_UNLISTED_INITIALIZERS)
            add_port(&runs, (*value)->name, (*value)->as_input);
    return ports_of(&runs);
}

Ports output_ports(const Model *model, Arena *arena)
{
    Runs runs = {.arena = arena, .open = {.arena = arena}};
    EACH (out, model->graph->outputs)
        add_port(&runs, (*out)->use.value->name, (*out)->declared);
    return ports_of(&runs);
}

Strings describe_model(const Model *model, Arena *arena)
{
    Strings lines = {0}, labels = model_labels(model, arena);
    Ports inputs = input_ports(model, arena), outputs = output_ports(model, arena);
    EACH (port, inputs)
        PUSH(arena, &lines, arena_printf(arena, "input %s %s", port->name, port->type));
    EACH (port, outputs)
        PUSH(arena, &lines, arena_printf(arena, "output %s %s", port->name, port->type));
    PUSH(arena, &lines, arena_printf(arena, "IR version %" PRId64, model->ir_version));
    EACH (opset, model->opsets)
        PUSH(arena, &lines,
             arena_printf(arena, "opset %s %" PRId64,
                          is_onnx_domain(opset->domain) ? "ai.onnx"
                                                        : printable(arena, opset->domain),
                          opset->version));
    EACH (function, model->functions)
        PUSH(arena, &lines,
             printable(arena,
                       arena_printf(arena, "function %s.%s", function->domain, function->name)));
    EACH (label, labels)
        PUSH(arena, &lines, printable(arena, *label));
    return lines;
}
