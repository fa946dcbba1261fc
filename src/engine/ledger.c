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

void add_assumption(Ledger *ledger, const char *id, const char *format, ...)
{
    EACH (assumption, ledger->assumptions)
        if (equals(assumption->id, id))
            return;
    va_list args;
    va_start(args, format);
    PUSH(&ledger->arena, &ledger->assumptions,
         (Assumption){.id = id, .text = arena_vprintf(&ledger->arena, format, args)});
    va_end(args);
}
