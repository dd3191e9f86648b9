// The packed form in which values, accumulators and entries come and go.

#include "host.h"

weir_bytes *weir__unpack_strings(const char *bytes, const uint32_t *lengths, size_t count) {
    weir_bytes *strings = weir__allocate(&weir__call, count * sizeof *strings);
    for (size_t i = 0; i < count; i++) {
        strings[i] = (weir_bytes){bytes, lengths[i]};
        bytes += lengths[i];
    }
    return strings;
}

void weir__push_string(weir__strings *strings, weir_bytes string) {
    uint32_t length = string.data ? string.size : 0;
    weir__append(&strings->bytes, string.data, length);
    weir__append(&strings->lengths, &length, sizeof length);
}

void weir__push_json(weir__strings *strings, const weir_json *json) {
    size_t start = strings->bytes.size;
    weir__write(NULL, &strings->bytes, json);
    uint32_t length = strings->bytes.size - start;
    weir__append(&strings->lengths, &length, sizeof length);
}

host_strings weir__take_strings(weir__strings *strings) {
    host_strings packed = {weir__contents(&strings->bytes),
                           {strings->lengths.data, strings->lengths.size / sizeof(uint32_t)}};
    strings->bytes.size = strings->lengths.size = 0;
    return packed;
}
