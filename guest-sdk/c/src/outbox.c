// Emitted records, gathered so that a batch of input costs one call to the host.

#include "host.h"

enum {
    MAIN_OUTPUT = 0,
    // Past this the records go to the host at once, so that a processor that emits without end
    // meets the host's budget for output, which names the fault, and not its limit on memory.
    SEND_AT_BYTES = 1 << 20,
};

static weir__buffer bytes, lengths, timestamps, outputs, causes;
static weir__handles named_outputs = {.open = weir__host_open_output};

void weir__send_emits(void) {
    size_t count = causes.size / sizeof(uint32_t);
    if (count == 0) return;
    weir__host_emit(bytes.data, bytes.size, lengths.data, 3 * count, timestamps.data, count,
                    outputs.data, count, causes.data, count);
    bytes.size = lengths.size = timestamps.size = outputs.size = causes.size = 0;
}

static int32_t length_of(weir_bytes part) {
    return part.data ? (int32_t)part.size : -1;
}

static void pack(weir_bytes part) {
    if (part.data) weir__append(&bytes, part.data, part.size);
}

static void pack_with_length(weir_bytes part) {
    int32_t length = length_of(part);
    weir__append(&bytes, &length, sizeof length);
    pack(part);
}

static void push(weir_place at, uint32_t output, const weir_record *record) {
    uint32_t cause = weir__input(at);
    if (record->timestamp < 0) {
        weir_fail(at, "the timestamp, %lld, is before 1970", (long long)record->timestamp);
    }
    if (record->header_count > 0 && !record->headers) weir_fail(at, "`headers` is NULL");
    pack(record->key);
    pack(record->value);
    size_t headers_start = bytes.size;
    for (size_t i = 0; i < record->header_count; i++) {
        if (!record->headers[i].name.data) weir_fail(at, "a header's name is null");
        pack_with_length(record->headers[i].name);
        pack_with_length(record->headers[i].value);
    }
    int32_t parts[] = {length_of(record->key), length_of(record->value),
                       (int32_t)(bytes.size - headers_start)};
    weir__append(&lengths, parts, sizeof parts);
    weir__append(&timestamps, &record->timestamp, sizeof record->timestamp);
    weir__append(&outputs, &output, sizeof output);
    weir__append(&causes, &cause, sizeof cause);

    size_t held = bytes.size + lengths.size + timestamps.size + outputs.size + causes.size;
    if (held >= SEND_AT_BYTES) weir__send_emits();
}

void weir_emit(weir_place at, weir_record record) {
    push(at, MAIN_OUTPUT, &record);
}

void weir_emit_to(weir_place at, const char *output, weir_record record) {
    push(at, weir__open(at, &named_outputs, output)->number, &record);
}
