/* A verification, for people and for programs. */
#pragma once

#include "report/phrases.h"
#include "report/section.h"
#include "verify/verify.h"

Sections describe_verification(const Verification *verification, Arena *arena);
void print_verification(Buffer *out, const Verification *verification);
void add_verification(cJSON *parent, const Verification *verification);
