// Numbers to and from decimal.
//
// `strtod` and `snprintf` are exact, but they work in `long double`, which WebAssembly emulates. So
// numbers of up to 15 digits take a short cut: those digits and a power of ten are both exact as
// doubles, so one division rounds correctly.

#include "json.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_EXACT_POWER = 22, MAX_DIGITS = 20 };

// The least number of 16 digits.
#define SHORT_LIMIT 1e15

static const double powers[MAX_EXACT_POWER + 1] = {
    1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,  1e10, 1e11,
    1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22,
};

// `digits` times ten to the `exponent`.
typedef struct {
    uint64_t digits;
    int exponent;
} decimal;

double weir__read_double(const char *number) {
    bool is_negative = *number == '-', is_fraction = false;
    double digits = 0;
    int places = 0;
    for (const char *c = number + is_negative; *c; c++) {
        if (*c == '.') {
            is_fraction = true;
            continue;
        }
        digits = 10 * digits + (*c - '0');
        places += is_fraction;
        if (*c == 'e' || *c == 'E' || digits >= SHORT_LIMIT || places > MAX_EXACT_POWER) {
            return strtod(number, NULL);
        }
    }
    return (is_negative ? -digits : digits) / powers[places];
}

static double value_of(decimal number) {
    char text[48];
    snprintf(text, sizeof text, "%llue%d", (unsigned long long)number.digits, number.exponent);
    return strtod(text, NULL);
}

static decimal round_to(double value, int precision) {
    char text[48], *c = text;
    snprintf(text, sizeof text, "%.*e", precision - 1, value);
    uint64_t digits = 0;
    for (; *c != 'e'; c++) {
        if (*c != '.') digits = 10 * digits + (uint64_t)(*c - '0');
    }
    return (decimal){digits, atoi(c + 1) - (precision - 1)};
}

// The shortest decimal that reads back as a value that is not negative, perhaps with zeros after
// it.
static decimal shortest(double value) {
    for (int places = 0; places <= MAX_EXACT_POWER; places++) {
        double digits = rint(value * powers[places]);
        if (digits >= SHORT_LIMIT) break;
        if (digits / powers[places] == value) return (decimal){(uint64_t)digits, -places};
    }
    // No two decimals of 15 digits read as the same double, unless it is subnormal.
    for (int precision = value < DBL_MIN ? 1 : DBL_DIG; precision < DBL_DECIMAL_DIG; precision++) {
        decimal nearest = round_to(value, precision);
        if (value_of(nearest) == value) return nearest;
        // Doubles are further apart above a power of two than below, so there the next may do.
        decimal next = {nearest.digits + 1, nearest.exponent};
        if (frexp(value, &(int){0}) == 0.5 && value_of(next) == value) return next;
    }
    return round_to(value, DBL_DECIMAL_DIG);
}

// Writes at the end of `room`.
static weir_bytes spell(uint64_t number, char room[MAX_DIGITS]) {
    size_t start = MAX_DIGITS;
    do {
        room[--start] = (char)('0' + number % 10);
        number /= 10;
    } while (number > 0);
    return (weir_bytes){room + start, MAX_DIGITS - start};
}

void weir__write_int(weir__buffer *out, int64_t value) {
    char room[MAX_DIGITS];
    weir_bytes digits = spell(value < 0 ? -(uint64_t)value : (uint64_t)value, room);
    if (value < 0) weir__append(out, "-", 1);
    weir__append(out, digits.data, digits.size);
}

// Writes digits with a point after `point` of them, and zeros as needed to reach it.
static void write_pointed(weir__buffer *out, weir_bytes digits, int point) {
    int count = (int)digits.size;
    for (int i = point > 0 ? 0 : point - 1; i < count || i <= point; i++) {
        if (i == point) weir__append(out, ".", 1);
        weir__append(out, i >= 0 && i < count ? &digits.data[i] : "0", 1);
    }
}

// There is always a point or an exponent, so that a reader can tell it from an integer.
void weir__write_double(weir__buffer *out, double value) {
    if (signbit(value)) weir__append(out, "-", 1);
    decimal number = shortest(fabs(value));
    for (; number.digits > 0 && number.digits % 10 == 0; number.digits /= 10) number.exponent++;
    char room[MAX_DIGITS];
    weir_bytes digits = spell(number.digits, room);
    int point = (int)digits.size + number.exponent;
    if (point > -5 && point <= 16) {
        write_pointed(out, digits, point);
        return;
    }
    if (digits.size > 1) {
        write_pointed(out, digits, 1);
    } else {
        weir__append(out, digits.data, 1);
    }
    weir__append(out, "e", 1);
    weir__write_int(out, point - 1);
}
