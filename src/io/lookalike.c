#include "io/lookalike.h"

#include "base/glob.h"
#include "os/path.h"

#include <string.h>

typedef struct Magic {
    size_t offset;
    const char *bytes;
    size_t size;
} Magic;

#define MAGIC(at, text)                                                                            \
    {                                                                                              \
        .offset = (at), .bytes = (text), .size = sizeof(text) - 1                                  \
    }
#define LFS_MAGIC MAGIC(0, "version https://git-lfs")

static const char web_page[] = "is a web page, not the model; download the raw file";

static const struct {
    Magic magic;
    const char *advice;
} lookalikes[] = {
    {.magic = LFS_MAGIC, .advice = "is a Git LFS pointer, not the model; run 'git lfs pull'"},
    {.magic = MAGIC(0, "GGUF"), .advice = "is a GGUF file, not an ONNX model"},
    {.magic = MAGIC(4, "ORTM"),
     .advice = "is in ONNX Runtime's .ort format; use the .onnx file it was made from"},
    /* The high half of the header's length, and the header's first byte. */
    {.magic = MAGIC(4, "\0\0\0\0{"),
     .advice = "is a safetensors file; export the model to ONNX first"},
    {.magic = MAGIC(0, "PK\3\4"),
     .advice = "is a zip archive or a PyTorch checkpoint, not an ONNX model"},
    {.magic = MAGIC(0, "\x1f\x8b\x08"), .advice = "is compressed with gzip; unpack it first"},
    {.magic = MAGIC(0, "<!DOCTYPE"), .advice = web_page},
    {.magic = MAGIC(0, "<!doctype"), .advice = web_page},
    {.magic = MAGIC(0, "<html"), .advice = web_page},
};

static bool has_magic(const Source *source, Magic magic)
{
    char bytes[32];
    return magic.size <= sizeof bytes &&
           source_read(source, bytes, magic.size, magic.offset, &(Error){.message = ""}) &&
           memcmp(bytes, magic.bytes, magic.size) == 0;
}

const char *describe_lookalike(const Source *source)
{
    for (size_t i = 0; i < COUNT(lookalikes); i++)
        if (has_magic(source, lookalikes[i].magic))
            return lookalikes[i].advice;
    /* Raw weights have no mark but their name. */
    return glob_matches("*[._]data", path_name(source->path))
               ? "looks like a model's data file; name the .onnx file instead"
               : NULL;
}

bool is_lfs_pointer(const Source *source)
{
    enum { LARGEST_POINTER = 1024 };
    return source->status.size < LARGEST_POINTER && has_magic(source, (Magic)LFS_MAGIC);
}
