#include "schema/release.h"

#include <ctype.h>
#include <stdlib.h>

#define RELEASE(release, opset, ir_version)                                                        \
    {.version = (release), .newest_opset = (opset), .newest_ir_version = (ir_version)},
static const Release releases[] = {
#include "schema/releases.inc"
};
/* The last row is UNRELEASED. */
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
    enum { MAJOR, MINOR, PATCH, PARTS };
    long long parts[PARTS];
    int count = 0;
    while (count < PARTS && isdigit((unsigned char)*text)) {
        char *end;
        parts[count++] = strtoll(text, &end, 10);
        bool continues = end[0] == '.' && end[1] != '\0';
        text = continues ? end + 1 : end;
    }
    if (*text || count <= MINOR || parts[MAJOR] >= VERSION_RADIX || parts[MINOR] >= VERSION_RADIX)
        return false;
    *version = VERSION((int)parts[MAJOR], (int)parts[MINOR]);
    return true;
}

const char *format_version(Arena *arena, Version version)
{
    return arena_printf(arena, "%d.%d", version / VERSION_RADIX, version % VERSION_RADIX);
}
