// Turns the host's batches into one call a record or timer, and keeps the time of each.

#include "host.h"

typedef struct {
    const char *bytes;
    const int32_t *lengths;
    const int64_t *timestamps;
    const int64_t *clocks;
    const uint32_t *sources;
    size_t count;
} batch;

static struct {
    bool is_active;
    uint32_t index;
    // How many inputs of the batch may be handled. A timer that falls due lowers it.
    uint32_t limit;
    int64_t clock;
} input;

uint32_t weir__input(weir_place at) {
    if (!input.is_active) weir_fail(at, "only `process` and `on_timer` can make this call");
    return input.index;
}

static const char *source_name(uint32_t index) {
    static weir_bytes *names;
    if (!names) {
        host_list sources;
        weir__host_sources(&sources);
        names = (weir_bytes *)sources.items;
        for (size_t i = 0; i < sources.count; i++) names[i] = weir__copy(&weir__lasting, names[i]);
    }
    return names[index].data;
}

static weir_bytes take(const char **cursor, int32_t length) {
    if (length < 0) return WEIR_NULL;
    weir_bytes taken = {*cursor, (size_t)length};
    *cursor += length;
    return taken;
}

static weir_bytes take_with_length(const char **cursor) {
    int32_t length;
    memcpy(&length, take(cursor, sizeof length).data, sizeof length);
    return take(cursor, length);
}

static void unpack_headers(weir_record *record, weir_bytes packed) {
    size_t parts = 0;
    for (const char *p = packed.data; p < packed.data + packed.size; parts++) take_with_length(&p);
    weir_header *headers = weir__allocate(&weir__scratch, parts / 2 * sizeof *headers);
    for (size_t i = 0; i < parts / 2; i++) {
        headers[i].name = take_with_length(&packed.data);
        headers[i].value = take_with_length(&packed.data);
    }
    record->headers = headers;
    record->header_count = parts / 2;
}

// `kind` is NULL for records.
static host_result *handle(batch inputs, const weir_timer_kind *kind) {
    static host_result result;
    weir__begin_call();
    input.is_active = true;
    input.limit = inputs.count;
    for (input.index = 0; input.index < input.limit; input.index++) {
        const int32_t *lengths = inputs.lengths + 3 * input.index;
        weir_record record = {.timestamp = inputs.timestamps[input.index],
                              .source = source_name(inputs.sources[input.index])};
        record.key = take(&inputs.bytes, lengths[0]);
        record.value = take(&inputs.bytes, lengths[1]);
        if (lengths[2] > 0) unpack_headers(&record, take(&inputs.bytes, lengths[2]));
        input.clock = inputs.clocks[input.index];
        if (kind) {
            weir__bound->on_timer(record, *kind);
        } else {
            weir__bound->process(record);
        }
        weir__reset(&weir__scratch);
    }
    input.is_active = false;
    weir__send_emits();
    weir__end_call();
    result.number = input.index;
    return &result;
}

EXPORT("processor", "process")
host_result *weir__process(const char *bytes, size_t size, const int32_t *lengths,
                           size_t length_count, const int64_t *timestamps, size_t count,
                           const int64_t *clocks, size_t clock_count, const uint32_t *sources,
                           size_t source_count) {
    (void)size, (void)length_count, (void)clock_count, (void)source_count;
    return handle((batch){bytes, lengths, timestamps, clocks, sources, count}, NULL);
}

EXPORT("processor", "fire")
host_result *weir__fire(weir_timer_kind kind, const char *bytes, size_t size,
                        const int32_t *lengths, size_t length_count, const int64_t *timestamps,
                        size_t count, const int64_t *clocks, size_t clock_count,
                        const uint32_t *sources, size_t source_count) {
    (void)size, (void)length_count, (void)clock_count, (void)source_count;
    return handle((batch){bytes, lengths, timestamps, clocks, sources, count}, &kind);
}

static void change_timer(weir_place at, bool is_set, weir_timer_kind kind, weir_bytes key,
                         int64_t time) {
    uint32_t index = weir__input(at);
    if (!weir__bound->on_timer) weir_fail(at, "`%s` has no `on_timer`", weir__bound->name);
    if ((unsigned)kind > WEIR_PROCESSING_TIME) weir_fail(at, "%d is no kind of timer", (int)kind);
    if (time < 0) weir_fail(at, "a timer's time, %lld, is before 1970", (long long)time);
    if (!key.data) key = weir_str("");
    uint32_t limit = is_set ? weir__host_set_timer(index, kind, key.data, key.size, time)
                            : weir__host_cancel_timer(index, kind, key.data, key.size, time);
    if (limit < input.limit) input.limit = limit;
}

void weir_set_timer(weir_place at, weir_timer_kind kind, weir_bytes key, int64_t time) {
    change_timer(at, true, kind, key, time);
}

void weir_cancel_timer(weir_place at, weir_timer_kind kind, weir_bytes key, int64_t time) {
    change_timer(at, false, kind, key, time);
}

int64_t weir_clock(weir_place at) {
    weir__input(at);
    return input.clock;
}

int64_t weir_wall_clock(weir_place at) {
    weir__input(at);
    return weir__host_now();
}
