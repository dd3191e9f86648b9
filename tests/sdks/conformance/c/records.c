// Reading records, and deriving others from them.

#include "guest.h"

#include <stdio.h>

weir_json *pair(weir_json *first, weir_json *second) {
    weir_json *both = weir_json_array();
    weir_json_push(both, first);
    weir_json_push(both, second);
    return both;
}

void emit_value(weir_record record, weir_bytes value) {
    record.value = value;
    weir_emit(record);
}

void emit_json(weir_record record, const weir_json *value) {
    emit_value(record, weir_json_write(value));
}

static void emit_key(weir_record record, weir_bytes key) {
    record.key = key;
    weir_emit(record);
}

static weir_json *hex(weir_bytes bytes) {
    if (!bytes.data) return weir_json_null();
    char *digits = weir_alloc(2 * bytes.size + 1);
    for (size_t i = 0; i < bytes.size; i++) {
        snprintf(digits + 2 * i, 3, "%02x", (unsigned char)bytes.data[i]);
    }
    return weir_json_string(weir_str(digits));
}

static weir_json *text(weir_bytes bytes) {
    return weir_json_string((weir_bytes){weir_text(bytes), bytes.size});
}

// Emits all that it sees of a record, in hex, and sends the record itself to `echo`.
void describe(weir_record record) {
    weir_json *headers = weir_json_array();
    for (size_t i = 0; i < record.header_count; i++) {
        weir_json_push(headers, pair(hex(record.headers[i].name), hex(record.headers[i].value)));
    }
    weir_json *description = weir_json_object();
    weir_json_set(description, "key", hex(record.key));
    weir_json_set(description, "value", hex(record.value));
    weir_json_set(description, "headers", headers);
    weir_json_set(description, "timestamp", weir_json_int(record.timestamp));
    weir_json_set(description, "source", weir_json_string(weir_str(record.source)));
    emit_json((weir_record){.timestamp = record.timestamp}, description);
    weir_emit_to("echo", record);
}

// Emits a record changed in each way. Fails, after all but the last, if its value is not text.
void reshape(weir_record record) {
    emit_key(record, WEIR_NULL);
    emit_key(record, weir_str(""));
    emit_key(record, weir_str("ключ"));
    emit_value(record, WEIR_NULL);
    emit_value(record, weir_str(""));
    emit_value(record, (weir_bytes){"\xff\x00", 2});

    weir_record later = record, set = record, added = record, removed = record;
    later.timestamp++;
    weir_set_header(&set, "a", weir_str("set"));
    weir_add_header(&added, "a", WEIR_NULL);
    weir_remove_header(&removed, "a");
    weir_emit(later);
    weir_emit(set);
    weir_emit(added);
    weir_emit(removed);

    weir_bytes header = weir_get_header(record, "a");
    emit_value(record, header.data ? header : weir_str("none"));
    emit_json(record, pair(text(record.key), text(record.value)));
}
