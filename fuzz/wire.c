/* A header, and the bytes of a model file. */
#include "harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size >= HEADER_SIZE)
        run_on_model(data, data + HEADER_SIZE, size - HEADER_SIZE);
    return 0;
}
