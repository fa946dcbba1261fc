#include "attention/probe.h"

#include <assert.h>

static int64_t size_for(const Decoder *decoder, SizeRole role, int64_t wanted)
{
    return dim_is_number(decoder->sizes[role]) ? decoder->sizes[role].constant : wanted;
}

Probe make_probe(const Decoder *decoder, ProbeSizes wanted)
{
    assert(decoder->sizes);
    return (Probe){.sizes = {[ROLE_BATCH] = size_for(decoder, ROLE_BATCH, wanted.batch),
                             [ROLE_SEQUENCE] = size_for(decoder, ROLE_SEQUENCE, wanted.new_tokens),
                             [ROLE_PAST] = size_for(decoder, ROLE_PAST, wanted.past)}};
}

int64_t tokens_before(const Probe *probe, int64_t row, int64_t slot)
{
    if (!probe->is_padding)
        return slot;
    int64_t count = slot;
    for (int64_t earlier = 0; earlier < slot; earlier++)
        if (probe->is_padding(probe, row, earlier))
            count--;
    return count;
}

int64_t counted_start(const Probe *probe, int64_t row)
{
    return MAX(tokens_before(probe, row, probe_total(probe)) - probe->sizes[ROLE_SEQUENCE], 0);
}
