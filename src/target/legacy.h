/* For reading an --ep-file that was saved by an earlier release. */
#pragma once

#include "target/table.h"

Table legacy_table(Arena *arena);
