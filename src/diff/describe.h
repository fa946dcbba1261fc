/* Describes as text what a model is from outside: its inputs and outputs, versions and labels. */
#pragma once

#include "ir/ir.h"

/* An input or an output, or a run of them whose names differ only in a number that counts up, such
 * as the KV caches of all layers. */
typedef struct Port {
    const char *name; /* "past.{0-31}.key" */
    const char *type;
} Port;
typedef VEC(Port) Ports;

Ports input_ports(const Model *model, Arena *arena);
Ports output_ports(const Model *model, Arena *arena);

/* One line for each port, opset, function and label, and for the IR version. */
Strings describe_model(const Model *model, Arena *arena);
