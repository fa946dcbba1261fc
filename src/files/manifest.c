#include "files/manifest.h"

#include "base/text.h"
#include "os/path.h"
#include "os/source.h"
#include "text/file.h"

#define XXH_INLINE_ALL
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

enum { DIGITS = 32, CHUNK = 1 << 18 };

typedef struct Checksum {
    char digits[DIGITS + 1];
} Checksum;

static bool checksum_of(const char *path, Checksum *checksum, Error *err)
{
    Source file;
    if (!source_open(&file, path, err))
        return fail_in(err, "%s", path);
    char *chunk = reallocate(NULL, CHUNK, 1);
    XXH3_state_t state;
    XXH3_128bits_reset(&state);
    bool ok = true;
    for (uint64_t at = 0; ok && at < file.status.size; at += CHUNK) {
        size_t size = (size_t)MIN(file.status.size - at, (uint64_t)CHUNK);
        ok = source_read(&file, chunk, size, at, err);
        XXH3_128bits_update(&state, chunk, size);
    }
    XXH128_hash_t hash = XXH3_128bits_digest(&state);
    snprintf(checksum->digits, sizeof checksum->digits, "%016" PRIx64 "%016" PRIx64, hash.high64,
             hash.low64);
    free(chunk);
    source_close(&file);
    return ok;
}

bool add_to_manifest(Buffer *manifest, const char *folder, const char *name, Error *err)
{
    Arena arena = {0};
    Checksum checksum;
    bool ok = checksum_of(path_join(&arena, folder, name), &checksum, err);
    if (ok)
        buffer_printf(manifest, "%s  %s\n", checksum.digits, name);
    arena_free(&arena);
    return ok;
}

Strings find_own_files(Arena *arena, const char *folder)
{
    Strings own = {0};
    Buffer text = {0};
    Error ignored;
    bool has_manifest = read_text_file(path_join(arena, folder, MANIFEST), &text, &ignored);
    Strings lines = split_words(arena, buffer_finish(&text, arena), "\r\n");
    if (!has_manifest)
        return own;
    PUSH(arena, &own, MANIFEST);
    EACH (line, lines) {
        if (strlen(*line) <= DIGITS + 2)
            continue;
        const char *name = *line + DIGITS + 2, *path = path_join(arena, folder, name);
        FileStatus status;
        Checksum checksum;
        if (os_status_of_entry(path, &status) && status.kind == REGULAR_FILE &&
            checksum_of(path, &checksum, &ignored) && strncmp(*line, checksum.digits, DIGITS) == 0)
            PUSH(arena, &own, name);
    }
    return own;
}

bool have_same_bytes(const char *first, const char *second)
{
    Checksum a, b;
    Error ignored;
    return checksum_of(first, &a, &ignored) && checksum_of(second, &b, &ignored) &&
           equals(a.digits, b.digits);
}
