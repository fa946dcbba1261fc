#include "engine/ledger.h"

#include "base/text.h"

Tally *find_tally(const Ledger *ledger, const char *pass)
{
    EACH (tally, ledger->tallies)
        if (equals((*tally)->pass, pass))
            return *tally;
    return NULL;
}

void add_warning(Ledger *ledger, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const char *text = arena_vprintf(&ledger->arena, format, args);
    va_end(args);
    if (!is_among(ledger->warnings, text))
        PUSH(&ledger->arena, &ledger->warnings, text);
}

void add_assumption(Ledger *ledger, Assumption assumption)
{
    EACH (earlier, ledger->assumptions)
        if (equals(earlier->id, assumption.id))
            return;
    PUSH(&ledger->arena, &ledger->assumptions, assumption);
}
