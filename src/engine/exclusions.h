/* The nodes and weights that are exceptions to --dtype and --quantize. Passes rename things, so the
 * user's globs are resolved at the start of the pipeline, and every later pass asks here. A node
 * that is inlined from an excluded call is excluded too, and a weight that is derived from another
 * takes after it. */
#pragma once

#include "ir/ir.h"
#include "quant/encoding.h"

/* What a weight gets in place of the format of --quantize. */
typedef struct Assignment {
    Encoding encoding;
    const char *option; /* that asks for it */
    size_t serial;      /* the latest holds */
} Assignment;

typedef struct Exclusions {
    Map nodes;   /* a set, by id */
    Map weights; /* Assignments, by id */
    size_t assignments;
} Exclusions;

Exclusions no_exclusions(Arena *arena);

void exclude_from_conversion(Exclusions *exclusions, const Node *node);
bool keeps_dtype(const Exclusions *exclusions, const Node *node);

void assign_encoding(Exclusions *exclusions, const Value *weight, Encoding encoding,
                     const char *option);
void copy_assignment(Exclusions *exclusions, const Value *weight, const Assignment *assignment);
/* Or NULL. */
const Assignment *assignment_of(const Exclusions *exclusions, const Value *weight);
