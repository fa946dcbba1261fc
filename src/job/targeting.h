/* The provider and runtime version that options name or imply. */
#pragma once

#include "job/options.h"

/* *reason says why it is that provider. */
MUST_CHECK bool choose_target(const Options *options, const Table *table, Target *target,
                              const char **reason, Error *err);

/* NULL, with a message that lists the valid names, if there is none. */
const Provider *provider_named(const Table *table, const char *name, Error *err);
