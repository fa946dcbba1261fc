#include "abi/format.h"

#include <string.h>

const Format formats[8] = {
    {"int3", AFFINE, 3}, {"int4", AFFINE, 4},     {"int5", AFFINE, 5},     {"int6", AFFINE, 6},
    {"int8", AFFINE, 8}, {"mxfp4", MXFP4, 4, 32}, {"nvfp4", NVFP4, 4, 16}, {"mxfp8", MXFP8, 8, 32},
};

const Format *format_named(const char *name)
{
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        if (strcmp(formats[i].name, name) == 0)
            return &formats[i];
    return NULL;
}
