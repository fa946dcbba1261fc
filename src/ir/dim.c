#include "ir/dim.h"

#include "base/buffer.h"

#include <string.h>

/* A polynomial being worked on, with its constant as a term without factors. */
typedef struct Sum {
    Arena *arena;
    int count;
    bool unknown;
    Term at[(MAX_TERMS + 1) * (MAX_TERMS + 1)];
} Sum;

Dim dim_unknown(void)
{
    static const Terms none = {0};
    return (Dim){.constant = 0, .terms = &none};
}

static int compare_factors(const Term *a, const Term *b)
{
    for (int i = 0; i < MAX_FACTORS; i++) {
        int64_t left = a->factors[i] ? (int64_t)a->factors[i]->id : -1;
        int64_t right = b->factors[i] ? (int64_t)b->factors[i]->id : -1;
        if (left != right)
            return left < right ? -1 : 1;
    }
    return 0;
}

static void add_term(Sum *sum, Term term)
{
    int i = 0;
    while (i < sum->count && compare_factors(&sum->at[i], &term) < 0)
        i++;
    if (i < sum->count && compare_factors(&sum->at[i], &term) == 0) {
        int64_t *total = &sum->at[i].coefficient;
        sum->unknown |= __builtin_add_overflow(*total, term.coefficient, total);
        return;
    }
    memmove(&sum->at[i + 1], &sum->at[i], (size_t)(sum->count++ - i) * sizeof term);
    sum->at[i] = term;
}

static int term_count(Dim dim)
{
    return 1 + (dim.terms ? dim.terms->count : 0);
}

static Term term_at(Dim dim, int index)
{
    return index ? dim.terms->at[index - 1] : (Term){.coefficient = dim.constant};
}

static void start_sum(Sum *sum, Dim a, Dim b)
{
    const Terms *either = a.terms ? a.terms : b.terms;
    sum->arena = either ? either->arena : NULL;
    sum->count = 0;
    sum->unknown = dim_is_unknown(a) || dim_is_unknown(b);
}

static Dim finish_sum(Sum *sum)
{
    Dim dim = {0};
    int count = 0;
    for (int i = 0; i < sum->count; i++) {
        if (!sum->at[i].factors[0])
            dim.constant = sum->at[i].coefficient;
        else if (sum->at[i].coefficient)
            sum->at[count++] = sum->at[i];
    }
    if (sum->unknown || count > MAX_TERMS)
        return dim_unknown();
    if (count) {
        size_t size = (size_t)count * sizeof(Term);
        Terms *terms = arena_alloc(sum->arena, 1, sizeof *terms + size);
        *terms = (Terms){.arena = sum->arena, .count = count};
        memcpy(terms->at, sum->at, size);
        dim.terms = terms;
    }
    return dim;
}

Dim dim_symbol(Arena *arena, Symbol symbol)
{
    Sum sum = {
        .arena = arena,
        .count = 1,
        .at = {{.coefficient = 1, .factors = {arena_copy(arena, &symbol, 1, sizeof symbol)}}}};
    return finish_sum(&sum);
}

Dim dim_add(Dim a, Dim b)
{
    Sum sum;
    start_sum(&sum, a, b);
    for (int i = 0; i < term_count(a); i++)
        add_term(&sum, term_at(a, i));
    for (int i = 0; i < term_count(b); i++)
        add_term(&sum, term_at(b, i));
    return finish_sum(&sum);
}

Dim dim_sub(Dim a, Dim b)
{
    return dim_add(a, dim_mul(b, dim_of(-1)));
}

static bool multiply_terms(Term a, Term b, Term *product)
{
    *product = (Term){0};
    for (int i = 0, j = 0;;) {
        const Symbol *left = i < MAX_FACTORS ? a.factors[i] : NULL;
        const Symbol *right = j < MAX_FACTORS ? b.factors[j] : NULL;
        if (!left && !right)
            return !__builtin_mul_overflow(a.coefficient, b.coefficient, &product->coefficient);
        if (i + j == MAX_FACTORS)
            return false;
        bool from_left = left && (!right || left->id <= right->id);
        product->factors[i + j] = from_left ? left : right;
        if (from_left)
            i++;
        else
            j++;
    }
}

Dim dim_mul(Dim a, Dim b)
{
    if (dim_is(a, 1) || dim_is(b, 1))
        return dim_is(a, 1) ? b : a;
    Sum sum;
    start_sum(&sum, a, b);
    for (int i = 0; i < term_count(a); i++) {
        for (int j = 0; j < term_count(b); j++) {
            Term product;
            if (multiply_terms(term_at(a, i), term_at(b, j), &product))
                add_term(&sum, product);
            else
                sum.unknown = true;
        }
    }
    return finish_sum(&sum);
}

static bool divide_terms(Term a, Term b, Term *quotient)
{
    if (a.coefficient == INT64_MIN || b.coefficient == 0 || a.coefficient % b.coefficient)
        return false;
    *quotient = (Term){.coefficient = a.coefficient / b.coefficient};
    int cancelled = 0, kept = 0;
    for (int i = 0; i < MAX_FACTORS && a.factors[i]; i++) {
        if (a.factors[i] == b.factors[cancelled])
            cancelled++;
        else
            quotient->factors[kept++] = a.factors[i];
    }
    return cancelled == MAX_FACTORS || !b.factors[cancelled];
}

/* Divides every term of `a` by the leading term of `b`. If `b` has more terms, the quotient that
 * is tried is that of the two leading terms, which is all that reshapes need. */
Dim dim_div(Dim a, Dim b)
{
    Sum sum;
    start_sum(&sum, a, b);
    Term divisor = term_at(b, term_count(b) - 1);
    bool monomial = term_count(b) == 1 || (term_count(b) == 2 && b.constant == 0);
    for (int i = monomial ? 0 : term_count(a) - 1; i < term_count(a); i++) {
        Term quotient;
        if (divide_terms(term_at(a, i), divisor, &quotient))
            add_term(&sum, quotient);
    }
    Dim quotient = finish_sum(&sum);
    return !dim_is(b, 0) && dim_equal(dim_mul(quotient, b), a) ? quotient : dim_unknown();
}

Dim dims_product(const Dim *dims, int count)
{
    Dim product = dim_of(1);
    for (int i = 0; i < count; i++)
        product = dim_mul(product, dims[i]);
    return product;
}

bool dim_equal(Dim a, Dim b)
{
    if (a.constant != b.constant || term_count(a) != term_count(b) || dim_is_unknown(a) ||
        dim_is_unknown(b))
        return false;
    return !a.terms || !b.terms ||
           memcmp(a.terms->at, b.terms->at, (size_t)a.terms->count * sizeof(Term)) == 0;
}

bool dims_equal(const Dim *a, const Dim *b, int count)
{
    for (int i = 0; i < count; i++)
        if (!dim_equal(a[i], b[i]))
            return false;
    return true;
}

bool dim_at_most(Dim a, Dim b)
{
    if (dim_is_number(a) && dim_is_number(b))
        return a.constant <= b.constant;
    Dim slack = dim_sub(b, a);
    for (int i = 0; i < term_count(slack); i++)
        if (term_at(slack, i).coefficient < 0)
            return false;
    return !dim_is_unknown(slack);
}

bool dim_comes_from_inputs(Dim dim)
{
    for (int i = 1; i < term_count(dim); i++) {
        Term term = term_at(dim, i);
        for (int j = 0; j < MAX_FACTORS && term.factors[j]; j++)
            if (!term.factors[j]->input)
                return false;
    }
    return !dim_is_unknown(dim);
}

bool dim_evaluate(Dim dim, const int64_t sizes[ROLE_COUNT], int64_t *value)
{
    *value = dim.constant;
    for (int i = 1; i < term_count(dim); i++) {
        Term term = term_at(dim, i);
        for (int j = 0; j < MAX_FACTORS && term.factors[j]; j++) {
            SizeRole role = term.factors[j]->role;
            if (!role || __builtin_mul_overflow(term.coefficient, sizes[role], &term.coefficient))
                return false;
        }
        if (__builtin_add_overflow(*value, term.coefficient, value))
            return false;
    }
    return !dim_is_unknown(dim);
}

void dim_append_key(Buffer *key, Dim dim)
{
    int count = dim.terms ? dim.terms->count : -1;
    APPEND(key, dim.constant);
    APPEND(key, count);
    if (dim.terms)
        buffer_append(key, dim.terms->at, (size_t)count * sizeof(Term));
}
