/* Windows gives large pages only to privileged users, and its heap returns large blocks at once. */
#include "os/memory.h"

void os_prefer_large_pages(void *block, size_t size)
{
    (void)block, (void)size;
}

void os_trim_memory(void)
{
}
