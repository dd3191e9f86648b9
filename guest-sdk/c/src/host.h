// The imports of wit/guest.wit, as the canonical ABI lowers them.
//
// A list is a pointer and a count, and a result of more than one word is written through the last
// parameter. Lists in a result are allocated by `cabi_realloc`.

#ifndef WEIR_HOST_H
#define WEIR_HOST_H

#include "sdk.h"

#define IMPORT(interface, function) \
    __attribute__((import_module("weir:guest/" interface "@1.0.0"), import_name(function)))
#define EXPORT(interface, function) \
    __attribute__((export_name("weir:guest/" interface "@1.0.0#" function)))

// A `string` and a `list<u8>` are laid out as a `weir_bytes` is.

typedef struct {
    const void *items;
    size_t count;
} host_list;

typedef struct {
    bool is_some;
    weir_bytes bytes;
} host_option;

// Both `result<u32, string>` and `result<_, string>`.
typedef struct {
    bool is_error;
    union {
        uint32_t number;
        weir_bytes error;
    };
} host_result;

typedef struct {
    weir_bytes bytes;
    host_list lengths;
} host_strings;

typedef struct {
    host_strings parts;
    host_option next;
} host_page;

IMPORT("state", "open") void weir__host_open_store(const char *name, size_t size, host_result *);

IMPORT("state", "get")
void weir__host_get(uint32_t store, uint32_t input, const char *key, size_t size, host_option *);

IMPORT("state", "put")
void weir__host_put(uint32_t store, uint32_t input, const char *key, size_t key_size,
                    const char *value, size_t value_size);

IMPORT("state", "delete")
void weir__host_delete(uint32_t store, uint32_t input, const char *key, size_t size);

IMPORT("state", "range")
void weir__host_range(uint32_t store, uint32_t input, const char *start, size_t start_size,
                      bool has_end, const char *end, size_t end_size, uint32_t limit, host_page *);

IMPORT("state", "prefix")
void weir__host_prefix(uint32_t store, uint32_t input, const char *prefix, size_t prefix_size,
                       bool has_start, const char *start, size_t start_size, uint32_t limit,
                       host_page *);

IMPORT("emit", "open") void weir__host_open_output(const char *name, size_t size, host_result *);

IMPORT("emit", "emit")
void weir__host_emit(const char *bytes, size_t size, const void *lengths, size_t length_count,
                     const void *timestamps, size_t timestamp_count, const void *outputs,
                     size_t output_count, const void *causes, size_t cause_count);

IMPORT("timers", "set")
uint32_t weir__host_set_timer(uint32_t input, weir_timer_kind, const char *key, size_t size,
                              int64_t time);

IMPORT("timers", "cancel")
uint32_t weir__host_cancel_timer(uint32_t input, weir_timer_kind, const char *key, size_t size,
                                 int64_t time);

IMPORT("timers", "now") int64_t weir__host_now(void);

IMPORT("log", "log") void weir__host_log(weir_level, const char *message, size_t size);
IMPORT("log", "abort") WEIR_NORETURN void weir__host_abort(const char *message, size_t size);

IMPORT("metrics", "count") void weir__host_count(const char *name, size_t size, uint64_t amount);
IMPORT("metrics", "gauge") void weir__host_gauge(const char *name, size_t size, double value);

IMPORT("config", "json") void weir__host_config(weir_bytes *);
IMPORT("config", "step") void weir__host_step(weir_bytes *);
IMPORT("config", "sources") void weir__host_sources(host_list *);
IMPORT("config", "partition") uint32_t weir__host_partition(void);

// component.c: the life of an instance

// The function that `open` bound this instance to.
extern const weir_function *weir__bound;

// Holds what the host passes to an export.
extern weir__arena weir__call;

// Where `cabi_realloc` allocates. The WASI adapter calls it too, when first used, for memory that
// it keeps. So while user code runs this is `weir__lasting`, except around the SDK's own imports.
extern weir__arena *weir__landing;

// These enclose the work of each export. What it returns must not point into its arguments.
void weir__begin_call(void);
void weir__end_call(void);

// Passes on JSON that this field of the bound function returned. Fails on NULL.
weir_json *weir__returned(weir_json *json, const char *field);

// processor.c: the record or timer being handled

// Its place in the batch. Fails if there is none.
uint32_t weir__input(weir_place at);

// outbox.c

void weir__send_emits(void);

// handles.c: the stores or the outputs that have been opened

typedef struct weir__handle {
    struct weir__handle *next;
    const char *name;
    uint32_t number;
} weir__handle;

typedef struct {
    void (*open)(const char *name, size_t size, host_result *);
    weir__handle *first;
} weir__handles;

const weir__handle *weir__open(weir_place at, weir__handles *, const char *name);

// strings.c: the packed form `strings`

typedef struct {
    weir__buffer bytes;
    weir__buffer lengths;
} weir__strings;

// An array of `count` in `weir__call`.
weir_bytes *weir__unpack_strings(const char *bytes, const uint32_t *lengths, size_t count);
void weir__push_string(weir__strings *, weir_bytes);
void weir__push_json(weir__strings *, const weir_json *);
// Leaves them empty. The result is valid until the next push.
host_strings weir__take_strings(weir__strings *);

#endif
