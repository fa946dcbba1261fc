#include "attention/probe.h"

Probe make_probe(const Decoder *decoder, ProbeSizes wanted)
{
    Probe probe = {0};
    choose_sizes(decoder, wanted.batch, wanted.new_tokens, wanted.past, probe.sizes);
    return probe;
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
