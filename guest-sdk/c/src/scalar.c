// Turns the host's list of values into one call each of a scalar function.

#include "host.h"

typedef struct {
    bool is_error;
    host_strings results;
} called;

EXPORT("scalar", "call")
called *weir__call_scalar(const char *bytes, size_t size, const uint32_t *lengths, size_t count) {
    static called result;
    static weir__strings results;
    (void)size;
    weir__begin_call();
    const weir_bytes *values = weir__unpack_strings(bytes, lengths, count);
    for (size_t i = 0; i < count; i++) {
        weir_json *value = weir__parse(NULL, &weir__scratch, "the argument", values[i]);
        weir__push_json(&results, weir__returned(weir__bound->scalar(value), "scalar"));
        weir__reset(&weir__scratch);
    }
    result.results = weir__take_strings(&results);
    weir__end_call();
    return &result;
}
