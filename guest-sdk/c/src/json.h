// How JSON values are held.

#ifndef WEIR_JSON_H
#define WEIR_JSON_H

#include "sdk.h"

// Of arrays and objects within each other. It bounds recursion, and ends a cycle.
enum { MAX_DEPTH = 128 };

// The letters that follow a backslash, and what each stands for.
#define ESCAPE_LETTERS "\"\\bfnrt"
#define ESCAPED_CHARACTERS "\"\\\b\f\n\r\t"

typedef enum {
    FORM_NULL,
    FORM_BOOL,
    FORM_INT,
    FORM_DOUBLE,
    // A parsed number that is no `int64_t`, kept as text so that passing it on loses nothing.
    FORM_DIGITS,
    FORM_STRING,
    FORM_ARRAY,
    FORM_OBJECT,
} json_form;

typedef struct {
    // Null in an array.
    weir_bytes name;
    weir_json *value;
} json_member;

struct weir_json {
    uint8_t form;
    // It outlasts the scratch arena, and so must not be made to point there.
    bool is_lasting;
    union {
        bool truth;
        int64_t integer;
        double real;
        // A NUL follows it.
        weir_bytes text;
        struct {
            json_member *members;
            size_t count;
            size_t capacity;
        };
    };
};

// json.c

weir_json *weir__new_json(weir__arena *, json_form);
void weir__add_member(weir__arena *, weir_json *container, weir_bytes name, weir_json *value);

// number.c

// The double nearest to a JSON number that a NUL follows. It is infinite if that is out of range.
double weir__read_double(const char *number);
void weir__write_int(weir__buffer *, int64_t);
void weir__write_double(weir__buffer *, double);

#endif
