// Writes JSON as every SDK stores it: compact UTF-8, with no needless escapes.

#include "json.h"

#include <stdio.h>

static void put(weir__buffer *out, const char *text) {
    weir__append(out, text, strlen(text));
}

static void write_escape(weir__buffer *out, char character) {
    const char *characters = ESCAPED_CHARACTERS, *letters = ESCAPE_LETTERS;
    const char *known = memchr(characters, character, strlen(characters));
    char escape[sizeof "\\u0000"] = "\\";
    if (known) {
        escape[1] = letters[known - characters];
    } else {
        snprintf(escape, sizeof escape, "\\u%04x", (unsigned char)character);
    }
    put(out, escape);
}

static void write_string(weir__buffer *out, weir_bytes text) {
    const char *unwritten = text.data, *end = text.data + text.size;
    put(out, "\"");
    for (const char *c = text.data; c < end; c++) {
        if ((unsigned char)*c >= ' ' && *c != '"' && *c != '\\') continue;
        weir__append(out, unwritten, (size_t)(c - unwritten));
        write_escape(out, *c);
        unwritten = c + 1;
    }
    weir__append(out, unwritten, (size_t)(end - unwritten));
    put(out, "\"");
}

static void write_value(weir_place at, weir__buffer *out, const weir_json *json, int depth);

static void write_members(weir_place at, weir__buffer *out, const weir_json *json, int depth) {
    bool is_object = json->form == FORM_OBJECT;
    if (depth == MAX_DEPTH) weir_fail(at, "the JSON is nested too deeply, or contains itself");
    put(out, is_object ? "{" : "[");
    for (size_t i = 0; i < json->count; i++) {
        if (i > 0) put(out, ",");
        if (is_object) {
            write_string(out, json->members[i].name);
            put(out, ":");
        }
        write_value(at, out, json->members[i].value, depth + 1);
    }
    put(out, is_object ? "}" : "]");
}

static void write_value(weir_place at, weir__buffer *out, const weir_json *json, int depth) {
    switch ((json_form)json->form) {
    case FORM_NULL:
        put(out, "null");
        break;
    case FORM_BOOL:
        put(out, json->truth ? "true" : "false");
        break;
    case FORM_INT:
        weir__write_int(out, json->integer);
        break;
    case FORM_DOUBLE:
        weir__write_double(out, json->real);
        break;
    case FORM_DIGITS:
        weir__append(out, json->text.data, json->text.size);
        break;
    case FORM_STRING:
        write_string(out, json->text);
        break;
    case FORM_ARRAY:
    case FORM_OBJECT:
        write_members(at, out, json, depth);
        break;
    }
}

void weir__write(weir_place at, weir__buffer *out, const weir_json *json) {
    if (!json) weir_fail(at, "expected JSON, not a NULL pointer");
    write_value(at, out, json, 0);
}

weir_bytes weir_json_write(weir_place at, const weir_json *json) {
    static weir__buffer written;
    written.size = 0;
    weir__write(at, &written, json);
    return weir__copy(&weir__scratch, weir__contents(&written));
}
