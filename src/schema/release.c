#include "schema/release.h"

#include <ctype.h>
#include <stdlib.h>

#define RELEASE(...) {__VA_ARGS__},
static const Release releases[] = {
#include "schema/releases.inc"
};
enum { RELEASED = COUNT(releases) - 1 };

Releases known_releases(void)
{
    return (Releases){.at = releases, .count = RELEASED};
}

Version newest_release(void)
{
    return releases[RELEASED - 1].version;
}

int64_t newest_opset(void)
{
    return releases[RELEASED].newest_opset;
}

bool parse_version(const char *text, Version *version)
{
    long parts[3], count = 0;
    for (char *end; count < 3 && isdigit((unsigned char)*text);
         text = end + (*end == '.' && end[1]))
        parts[count++] = strtol(text, &end, 10);
    if (*text || count < 2 || parts[0] >= 1000 || parts[1] >= 1000)
        return false;
    *version = VERSION((int)parts[0], (int)parts[1]);
    return true;
}

const char *format_version(Arena *arena, Version version)
{
    return arena_printf(arena, "%d.%d", version / 1000, version % 1000);
}
