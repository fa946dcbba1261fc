#include "io/checksum.h"

#include "weights/rearrange.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

bool checksum_weights(const Model *model, uint64_t *checksum, Error *err)
{
    enum { PIECE = 1 << 20 };
    Arena arena = {0};
    char *piece = NEW(&arena, char, PIECE);
    bool ok = true;
    *checksum = 0;
    EACH (tensor, model->stored) {
        int64_t size = *tensor ? (int64_t)(*tensor)->size : 0;
        const Tensor *bytes = size ? tensor_view(&arena, *tensor, U8, 1, &size) : NULL;
        uint64_t own = 0;
        for (int64_t done = 0; ok && done < size; done += PIECE) {
            Box box = tensor_box(bytes);
            box.start[0] = done;
            box.extent[0] = MIN(PIECE, size - done);
            ok = tensor_read(bytes, &box, piece, err);
            own = XXH3_64bits_withSeed(piece, (size_t)box.extent[0], own);
        }
        *checksum += own;
    }
    arena_free(&arena);
    return ok;
}
