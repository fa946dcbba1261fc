/* A verification, for people and for programs. */
#pragma once

#include "report/phrases.h"
#include "verify/verify.h"

void print_verification(Buffer *out, const Verification *verification);
void add_verification(cJSON *parent, const Verification *verification);
