#include "abi/format.h"

#include <string.h>

const Format formats[FORMAT_COUNT] = {
    {.name = "int3", .kind = AFFINE, .bits = 3},
    {.name = "int4", .kind = AFFINE, .bits = 4},
    {.name = "int5", .kind = AFFINE, .bits = 5},
    {.name = "int6", .kind = AFFINE, .bits = 6},
    {.name = "int8", .kind = AFFINE, .bits = 8},
    {.name = "mxfp4", .kind = MXFP4, .bits = 4, .block = 32},
    {.name = "nvfp4", .kind = NVFP4, .bits = 4, .block = 16},
    {.name = "mxfp8", .kind = MXFP8, .bits = 8, .block = 32},
};

const Format *format_named(const char *name)
{
    for (size_t i = 0; i < FORMAT_COUNT; i++)
        if (strcmp(formats[i].name, name) == 0)
            return &formats[i];
    return NULL;
}
