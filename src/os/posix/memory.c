#include "os/memory.h"

#include "base/arena.h"

#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

void os_prefer_large_pages(void *block, size_t size)
{
#if defined(__linux__) && !defined(PORTABLE)
    size_t skipped = bytes_to_alignment(block, (size_t)sysconf(_SC_PAGESIZE));
    if (size > skipped)
        madvise((char *)block + skipped, size - skipped, MADV_HUGEPAGE);
#else
    (void)block, (void)size;
#endif
}

void os_trim_memory(void)
{
#if defined(__GLIBC__) && !defined(PORTABLE)
    malloc_trim(0);
#endif
}
