/* The capability table as release 0.1 had it, for reading an --ep-file that was saved from it. */
#pragma once

#include "target/table.h"

Table legacy_table(Arena *arena);
