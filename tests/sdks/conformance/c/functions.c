// Migration, aggregators and scalar functions.

#include "guest.h"

#include <string.h>

static weir_bytes key_of(weir_record record) {
    return record.key.data ? record.key : weir_str("");
}

static const char *string(const weir_json *json) {
    return weir_json_as_string(json).data;
}

// Keeps and emits a number for each key.
void count(weir_record record) {
    weir_json *before = weir_get_json("counts", key_of(record));
    weir_json *total = weir_json_int((before ? weir_json_as_int(before) : 0) + 1);
    weir_put_json("counts", key_of(record), total);
    emit_json(record, total);
}

static weir_json *counted(weir_bytes origin, int64_t total) {
    weir_json *object = weir_json_object();
    weir_json_set(object, "origin", weir_json_string(origin));
    weir_json_set(object, "total", weir_json_int(total));
    return object;
}

// Keeps and emits an object for each key.
void count_v2(weir_record record) {
    weir_json *object = weir_get_json("counts", key_of(record));
    if (!object) object = counted(weir_str(""), 0);
    int64_t total = weir_json_as_int(weir_json_field(object, "total"));
    weir_json_set(object, "total", weir_json_int(total + 1));
    weir_put_json("counts", key_of(record), object);
    emit_json(record, object);
}

// Deletes the key `stale`, and notes in each other entry where it was found.
weir_bytes to_v2(weir_entry entry, uint32_t version) {
    if (weir_equal(entry.key, weir_str("stale"))) return WEIR_NULL;
    weir_bytes origin = weir_format("%s/%u", entry.store, version);
    return weir_json_write(counted(origin, weir_json_as_int(weir_json_parse(entry.value))));
}

// `concat` spells out its history, such as `+a+b-a`. It fails on the value `fail`.
weir_json *concat_start(void) {
    return weir_json_string(weir_str(""));
}

weir_json *concat_add(weir_json *text, weir_json *word) {
    if (strcmp(string(word), "fail") == 0) weir_fail("told to fail: é");
    return weir_json_string(weir_format("%s+%s", string(text), string(word)));
}

weir_json *concat_retract(weir_json *text, weir_json *word) {
    return weir_json_string(weir_format("%s-%s", string(text), string(word)));
}

weir_json *concat_merge(weir_json *text, weir_json *later) {
    return weir_json_string(weir_format("%s(%s)", string(text), string(later)));
}

// `dot-product` takes two arguments. It can neither merge nor retract.
weir_json *dot_start(void) {
    return weir_json_double(0);
}

weir_json *dot_add(weir_json *sum, weir_json *factors) {
    double a = weir_json_as_double(weir_json_item(factors, 0));
    double b = weir_json_as_double(weir_json_item(factors, 1));
    return weir_json_double(weir_json_as_double(sum) + a * b);
}

// Returns its one argument, which may be an array.
weir_json *same(weir_json *value) {
    return value;
}

// Takes two arguments and the step's config. A null name gives null, and the name `fail` fails.
weir_json *greet(weir_json *arguments) {
    weir_json *name = weir_json_item(arguments, 0);
    if (weir_json_kind_of(name) == WEIR_JSON_NULL) return name;
    if (strcmp(string(name), "fail") == 0) weir_fail("told to fail: é");
    size_t times = (size_t)weir_json_as_int(weir_json_item(arguments, 1));
    const char *marks = memset(weir_alloc(times + 1), '!', times);
    const char *greeting = string(weir_json_field(weir_config(), "greeting"));
    return weir_json_string(weir_format("%s %s%s", greeting, string(name), marks));
}
