/* File calls that see a transfer through, and the only ones particular to Linux. Those that return
 * bool leave the cause in errno; it is ENODATA when a file ends early. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

bool os_read(int fd, void *bytes, size_t size, uint64_t offset);
bool os_write(int fd, const void *bytes, size_t size, uint64_t offset);

/* Copies inside the kernel. False means only that the caller must read and write instead. */
bool os_copy(int from, uint64_t from_offset, int to, uint64_t to_offset, size_t size);

/* Gives a new file its final size. Where space can be claimed, a full disk fails here, early. */
bool os_reserve(int fd, uint64_t size);

/* Asks that a block be backed by large pages, which speeds up accesses that are far apart. */
void os_prefer_large_pages(void *block, size_t size);

/* The number of processors that this process may use. */
int os_processors(void);
