#include "io/lookalike.h"

#include "os/glob.h"
#include "os/path.h"

#include <string.h>

#define MAGIC(bytes) bytes, sizeof(bytes) - 1
#define LFS_MAGIC MAGIC("version https://git-lfs")

static const char web_page[] = "is a web page, not the model; download the raw file";

static const struct {
    size_t offset;
    const char *magic;
    size_t size;
    const char *advice;
} lookalikes[] = {
    {0, LFS_MAGIC, "is a Git LFS pointer, not the model; run 'git lfs pull'"},
    {0, MAGIC("GGUF"), "is a GGUF file, not an ONNX model"},
    {4, MAGIC("ORTM"), "is in ONNX Runtime's .ort format; use the .onnx file it was made from"},
    /* The high half of the header's length, and the header's first byte. */
    {4, MAGIC("\0\0\0\0{"), "is a safetensors file; export the model to ONNX first"},
    {0, MAGIC("PK\3\4"), "is a zip archive or a PyTorch checkpoint, not an ONNX model"},
    {0, MAGIC("\x1f\x8b\x08"), "is compressed with gzip; unpack it first"},
    {0, MAGIC("<!DOCTYPE"), web_page},
    {0, MAGIC("<!doctype"), web_page},
    {0, MAGIC("<html"), web_page},
};

static bool has_magic(const Source *source, size_t offset, const char *magic, size_t size)
{
    char bytes[32];
    return size <= sizeof bytes &&
           source_read(source, bytes, size, offset, &(Error){.message = ""}) &&
           memcmp(bytes, magic, size) == 0;
}

const char *describe_lookalike(const Source *source)
{
    for (size_t i = 0; i < COUNT(lookalikes); i++)
        if (has_magic(source, lookalikes[i].offset, lookalikes[i].magic, lookalikes[i].size))
            return lookalikes[i].advice;
    /* Raw weights have no mark but their name. */
    return glob_matches("*[._]data", path_name(source->path))
               ? "looks like a model's data file; name the .onnx file instead"
               : NULL;
}

bool is_lfs_pointer(const Source *source)
{
    enum { LARGEST_POINTER = 1024 };
    return source->status.size < LARGEST_POINTER && has_magic(source, 0, LFS_MAGIC);
}
