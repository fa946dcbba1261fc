/* What callers of a model see, as lines of text. */
#pragma once

#include "ir/ir.h"

/* A run of ports that differ only in a number, such as the caches of all layers. */
typedef struct Port {
    const char *name; /* "past.{0-31}.key" */
    const char *type;
} Port;
typedef VEC(Port) Ports;

Ports input_ports(const Model *model, Arena *arena);
Ports output_ports(const Model *model, Arena *arena);

/* The IR version, opsets, ports, functions and labels. */
Strings interface_lines(const Model *model, Arena *arena);
