#include "harness.h"

#include "abi/half.h"

enum { SIGN = 0x8000 };

typedef struct Format {
    float (*widen)(uint16_t);
    uint16_t (*narrow)(float);
    int fraction_bits, bias;
    uint16_t infinity;
} Format;

/* From the definition. Infinity counts as the next power of two, as it does in rounding. */
static double magnitude(const Format *format, int bits)
{
    int one = 1 << format->fraction_bits, exponent = bits / one, fraction = bits % one;
    return ldexp(exponent ? one + fraction : fraction,
                 MAX(exponent, 1) - format->bias - format->fraction_bits);
}

static void every_number_widens_exactly_and_returns(void **state)
{
    const Format *format = *state;
    for (uint16_t bits = 0; bits <= format->infinity; bits++) {
        float value = bits == format->infinity ? INFINITY : (float)magnitude(format, bits);
        assert_int_equal(float_bits(format->widen(bits)), float_bits(value));
        assert_int_equal(float_bits(format->widen(bits | SIGN)), float_bits(-value));
        assert_int_equal(format->narrow(value), bits);
        assert_int_equal(format->narrow(-value), bits | SIGN);
    }
}

static void every_tie_goes_to_even(void **state)
{
    const Format *format = *state;
    for (int low = 0; low < format->infinity; low++) {
        float tie = (float)((magnitude(format, low) + magnitude(format, low + 1)) / 2);
        assert_int_equal(format->narrow(nextafterf(tie, 0)), low);
        assert_int_equal(format->narrow(tie), low + low % 2);
        assert_int_equal(format->narrow(-tie), (low + low % 2) | SIGN);
        assert_int_equal(format->narrow(nextafterf(tie, INFINITY)), low + 1);
    }
}

static void nan_stays_nan(void **state)
{
    const Format *format = *state;
    for (int bits = format->infinity + 1; bits < SIGN; bits++) {
        assert_true(isnan(format->widen((uint16_t)bits)));
        assert_true(format->narrow(format->widen((uint16_t)bits)) > format->infinity);
    }
    /* The payload of this one is all in the bits that are cut off. */
    assert_true(isnan(format->widen(format->narrow(float_of_bits(0x7f800001)))));
}

#define FOR_FORMAT(format, test)                                                                   \
    {                                                                                              \
#format ": " #test, test, .initial_state = &(format)                                       \
    }

int main(void)
{
    Format f16 = {.widen = f16_to_float,
                  .narrow = f16_from_float,
                  .fraction_bits = 10,
                  .bias = 15,
                  .infinity = 0x7c00};
    Format bf16 = {.widen = bf16_to_float,
                   .narrow = bf16_from_float,
                   .fraction_bits = 7,
                   .bias = 127,
                   .infinity = 0x7f80};
    const struct CMUnitTest tests[] = {
        FOR_FORMAT(f16, every_number_widens_exactly_and_returns),
        FOR_FORMAT(bf16, every_number_widens_exactly_and_returns),
        FOR_FORMAT(f16, every_tie_goes_to_even),
        FOR_FORMAT(bf16, every_tie_goes_to_even),
        FOR_FORMAT(f16, nan_stays_nan),
        FOR_FORMAT(bf16, nan_stays_nan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
