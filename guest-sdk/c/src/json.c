// Reading and building JSON values.

#include "json.h"

#include <math.h>

// How much of a value an error shows.
enum { SHOWN_BYTES = 60 };

weir_json *weir__new_json(weir__arena *arena, json_form form) {
    weir_json *json = weir__allocate(arena, sizeof *json);
    memset(json, 0, sizeof *json);
    json->form = form;
    json->is_lasting = arena != &weir__scratch;
    return json;
}

void weir__add_member(weir__arena *arena, weir_json *container, weir_bytes name, weir_json *value) {
    if (container->count == container->capacity) {
        container->capacity = container->count > 0 ? 2 * container->count : 4;
        json_member *members = weir__allocate(arena, container->capacity * sizeof *members);
        for (size_t i = 0; i < container->count; i++) members[i] = container->members[i];
        container->members = members;
    }
    container->members[container->count++] = (json_member){name, value};
}

WEIR_NORETURN static void refuse(weir_place at, const char *expected, const weir_json *json) {
    weir_bytes found = json ? weir_json_write(at, json) : weir_str("a NULL pointer");
    weir_bytes shown = {found.data, found.size < SHOWN_BYTES ? found.size : SHOWN_BYTES};
    weir_fail(at, "expected %s, not %.*s%s", expected, (int)weir__text_size(shown), shown.data,
              shown.size < found.size ? "..." : "");
}

static bool is(const weir_json *json, json_form form) {
    return json && json->form == form;
}

weir_json_kind weir_json_kind_of(weir_place at, const weir_json *json) {
    static const weir_json_kind kinds[] = {
        [FORM_NULL] = WEIR_JSON_NULL,     [FORM_BOOL] = WEIR_JSON_BOOL,
        [FORM_INT] = WEIR_JSON_NUMBER,    [FORM_DOUBLE] = WEIR_JSON_NUMBER,
        [FORM_DIGITS] = WEIR_JSON_NUMBER, [FORM_STRING] = WEIR_JSON_STRING,
        [FORM_ARRAY] = WEIR_JSON_ARRAY,   [FORM_OBJECT] = WEIR_JSON_OBJECT,
    };
    if (!json) refuse(at, "JSON", json);
    return kinds[json->form];
}

bool weir_json_as_bool(weir_place at, const weir_json *json) {
    if (!is(json, FORM_BOOL)) refuse(at, "true or false", json);
    return json->truth;
}

int64_t weir_json_as_int(weir_place at, const weir_json *json) {
    if (!is(json, FORM_INT)) refuse(at, "a 64-bit integer", json);
    return json->integer;
}

double weir_json_as_double(weir_place at, const weir_json *json) {
    if (is(json, FORM_DOUBLE)) return json->real;
    if (is(json, FORM_INT)) return (double)json->integer;
    if (!is(json, FORM_DIGITS)) refuse(at, "a number", json);
    double value = weir__read_double(json->text.data);
    if (!isfinite(value)) refuse(at, "a number that fits a double", json);
    return value;
}

weir_bytes weir_json_as_string(weir_place at, const weir_json *json) {
    if (!is(json, FORM_STRING)) refuse(at, "a string", json);
    return json->text;
}

static json_member *named(weir_place at, const weir_json *object, const char *name) {
    if (!is(object, FORM_OBJECT)) refuse(at, "an object", object);
    if (!name) weir_fail(at, "the name is NULL");
    weir_bytes wanted = weir_str(name);
    for (size_t i = object->count; i-- > 0;) {
        if (weir_equal(object->members[i].name, wanted)) return &object->members[i];
    }
    return NULL;
}

weir_json *weir_json_find(weir_place at, const weir_json *object, const char *name) {
    const json_member *member = named(at, object, name);
    return member ? member->value : NULL;
}

weir_json *weir_json_field(weir_place at, const weir_json *object, const char *name) {
    weir_json *value = weir_json_find(at, object, name);
    if (!value) weir_fail(at, "missing field `%s`", name);
    return value;
}

size_t weir_json_size(weir_place at, const weir_json *json) {
    if (!is(json, FORM_ARRAY) && !is(json, FORM_OBJECT)) refuse(at, "an array or an object", json);
    return json->count;
}

static json_member numbered(weir_place at, const weir_json *json, size_t index) {
    size_t count = weir_json_size(at, json);
    if (index >= count) weir_fail(at, "index %zu is out of range for a size of %zu", index, count);
    return json->members[index];
}

weir_json *weir_json_item(weir_place at, const weir_json *json, size_t index) {
    return numbered(at, json, index).value;
}

weir_bytes weir_json_name(weir_place at, const weir_json *object, size_t index) {
    if (!is(object, FORM_OBJECT)) refuse(at, "an object", object);
    return numbered(at, object, index).name;
}

weir_json *weir_json_null(void) {
    return weir__new_json(&weir__scratch, FORM_NULL);
}

weir_json *weir_json_bool(bool value) {
    weir_json *json = weir__new_json(&weir__scratch, FORM_BOOL);
    json->truth = value;
    return json;
}

weir_json *weir_json_int(int64_t value) {
    weir_json *json = weir__new_json(&weir__scratch, FORM_INT);
    json->integer = value;
    return json;
}

weir_json *weir_json_double(weir_place at, double value) {
    if (!isfinite(value)) weir_fail(at, "JSON cannot hold the number %f", value);
    weir_json *json = weir__new_json(&weir__scratch, FORM_DOUBLE);
    json->real = value;
    return json;
}

weir_json *weir_json_string(weir_place at, weir_bytes text) {
    if (!text.data) return weir_json_null();
    weir__check_text(at, "the string", text);
    weir_json *json = weir__new_json(&weir__scratch, FORM_STRING);
    json->text = weir__copy(&weir__scratch, text);
    return json;
}

weir_json *weir_json_array(void) {
    return weir__new_json(&weir__scratch, FORM_ARRAY);
}

weir_json *weir_json_object(void) {
    return weir__new_json(&weir__scratch, FORM_OBJECT);
}

static void check_change(weir_place at, const weir_json *container, const weir_json *value) {
    if (container->is_lasting) weir_fail(at, "the config cannot be changed");
    if (!value) refuse(at, "JSON", value);
}

void weir_json_push(weir_place at, weir_json *array, weir_json *item) {
    if (!is(array, FORM_ARRAY)) refuse(at, "an array", array);
    check_change(at, array, item);
    weir__add_member(&weir__scratch, array, WEIR_NULL, item);
}

void weir_json_set(weir_place at, weir_json *object, const char *name, weir_json *value) {
    json_member *member = named(at, object, name);
    check_change(at, object, value);
    if (member) {
        member->value = value;
        return;
    }
    weir__check_text(at, "the name", weir_str(name));
    weir__add_member(&weir__scratch, object, weir__copy(&weir__scratch, weir_str(name)), value);
}
