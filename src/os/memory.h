/* Advice to the virtual memory system. */
#pragma once

#include <stddef.h>

/* Asks that a block be backed by large pages, which speeds up accesses that are far apart. */
void os_prefer_large_pages(void *block, size_t size);

/* Gives freed memory back to the system, where the allocator would keep it. */
void os_trim_memory(void);
