/// Weir's SDK for C: processors, aggregators and scalar functions, a record or a value at a time.
///
/// Memory. All that the SDK hands out lasts until your function returns to it, and is then
/// reclaimed. Free none of it, and keep no pointer to it for a later record.
///
/// Failure. A call that cannot do what it is asked does not return: it fails the record, as
/// `weir_fail` does. So that the error can name your file and line, such a function takes a
/// `weir_place` first. A macro of the same name fills that in, so you leave it out:
/// `weir_get("counts", key)`.

#ifndef WEIR_H
#define WEIR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEIR_NORETURN __attribute__((__noreturn__))
#define WEIR_PRINTF(index) __attribute__((__format__(__printf__, index, index + 1)))

// Failure and memory

/// Where a call is in the source, as "file:line".
typedef const char *weir_place;

/// Fails the record with a `printf` message. Its writes, timers and emits are undone, and it is
/// handled by the manifest's `on-error` policy.
WEIR_NORETURN void weir_fail(weir_place at, const char *format, ...) WEIR_PRINTF(2);

/// Zeroed memory, aligned for any type, that is reclaimed with the SDK's own. Never NULL.
void *weir_alloc(size_t size);

// Bytes and text

/// Bytes that belong to someone else, and need not end in a NUL. They are null, which differs from
/// empty, if `data` is NULL.
typedef struct weir_bytes {
    const char *data;
    size_t size;
} weir_bytes;

/// Null bytes.
#define WEIR_NULL weir_str(NULL)

/// The bytes of a C string, without its NUL and with no copy. NULL gives null.
static inline weir_bytes weir_str(const char *string) {
    weir_bytes bytes = {string, string ? __builtin_strlen(string) : 0};
    return bytes;
}

/// What `printf` would print. A NUL follows it.
weir_bytes weir_format(const char *format, ...) WEIR_PRINTF(1);

/// Whether two are the same. Null equals only null.
bool weir_equal(weir_bytes a, weir_bytes b);

/// Whether `weir_text` would accept these bytes.
bool weir_is_text(weir_bytes bytes);

/// A copy that you may change, with a NUL after it, or NULL for null. Fails unless the bytes are
/// UTF-8. That allows a NUL within, so the length is `bytes.size`.
char *weir_text(weir_place at, weir_bytes bytes);

// JSON

/// A JSON value. Arrays and objects hold what is put in them by reference.
typedef struct weir_json weir_json;

/// What a JSON value is.
typedef enum weir_json_kind {
    WEIR_JSON_NULL,
    WEIR_JSON_BOOL,
    WEIR_JSON_NUMBER,
    WEIR_JSON_STRING,
    WEIR_JSON_ARRAY,
    WEIR_JSON_OBJECT,
} weir_json_kind;

/// Reads a document, which must be strict JSON in UTF-8, at most 128 levels deep. Null bytes read
/// as `null`.
weir_json *weir_json_parse(weir_place at, weir_bytes document);

/// The same, but returns NULL where that would fail.
weir_json *weir_json_try_parse(weir_bytes document);

/// Writes compact JSON. A NUL follows it. A number that was parsed keeps its digits.
weir_bytes weir_json_write(weir_place at, const weir_json *json);

/// What a value is.
weir_json_kind weir_json_kind_of(weir_place at, const weir_json *json);

/// The value of `true` or `false`.
bool weir_json_as_bool(weir_place at, const weir_json *json);

/// The exact value of a number that fits, and has no fraction or exponent.
int64_t weir_json_as_int(weir_place at, const weir_json *json);

/// The double that is nearest to a number.
double weir_json_as_double(weir_place at, const weir_json *json);

/// The UTF-8 of a string. A NUL follows it.
weir_bytes weir_json_as_string(weir_place at, const weir_json *json);

/// A field that an object must have. If the name repeats, this is the last.
weir_json *weir_json_field(weir_place at, const weir_json *object, const char *name);

/// A field of an object, or NULL if it has none of that name.
weir_json *weir_json_find(weir_place at, const weir_json *object, const char *name);

/// How many items an array has, or how many fields an object.
size_t weir_json_size(weir_place at, const weir_json *json);

/// An item of an array, or the value of an object's field, counted from 0.
weir_json *weir_json_item(weir_place at, const weir_json *json, size_t index);

/// The name of an object's field, counted from 0. A NUL follows it.
weir_bytes weir_json_name(weir_place at, const weir_json *object, size_t index);

/// Makes `null`.
weir_json *weir_json_null(void);

/// Makes `true` or `false`.
weir_json *weir_json_bool(bool value);

/// Makes a number that is written exactly.
weir_json *weir_json_int(int64_t value);

/// Makes a number that is written in the fewest digits that read back the same. It must be finite.
weir_json *weir_json_double(weir_place at, double value);

/// Makes a string of a copy of `text`, which must be UTF-8. Null bytes make `null`.
weir_json *weir_json_string(weir_place at, weir_bytes text);

/// Makes an empty array.
weir_json *weir_json_array(void);

/// Makes an empty object. Its fields keep their order.
weir_json *weir_json_object(void);

/// Appends an item to an array.
void weir_json_push(weir_place at, weir_json *array, weir_json *item);

/// Sets a field of an object.
void weir_json_set(weir_place at, weir_json *object, const char *name, weir_json *value);

// Records

/// Names may repeat and need not be UTF-8. A value may be null.
typedef struct weir_header {
    weir_bytes name;
    weir_bytes value;
} weir_header;

/// A record is free to copy. Change the fields of the one that you are handed, and emit it.
typedef struct weir_record {
    /// May be null. To change it, the step needs `rekeys = true` if a step with state follows.
    weir_bytes key;
    /// May be null: a tombstone.
    weir_bytes value;
    /// The event time, in milliseconds since 1970. Never negative.
    int64_t timestamp;
    /// In order.
    const weir_header *headers;
    size_t header_count;
    /// The entry of the step's `from` that the record came from. Emitting ignores it.
    const char *source;
} weir_record;

/// The value of the last header of this name, or null if there is none.
weir_bytes weir_get_header(weir_record record, const char *name);

/// Sets a header, in place of any of the same name. It copies neither the name nor the value, and
/// leaves other copies of the record as they are.
void weir_set_header(weir_record *record, const char *name, weir_bytes value);

/// The same, but keeps any header of the same name.
void weir_add_header(weir_record *record, const char *name, weir_bytes value);

/// Removes every header of this name.
void weir_remove_header(weir_record *record, const char *name);

/// Sends a copy of a record to the step's main output.
void weir_emit(weir_place at, weir_record record);

/// Sends a copy of a record to one of the step's `outputs`.
void weir_emit_to(weir_place at, const char *output, weir_record record);

// Stores and tables
//
// `store` names one of the step's `stores`, or one of its `tables`, which cannot be written. Keys
// and values are never null.

/// The value of a key, or null if it has none.
weir_bytes weir_get(weir_place at, const char *store, weir_bytes key);

/// The value of a key, parsed, or NULL if it has none.
weir_json *weir_get_json(weir_place at, const char *store, weir_bytes key);

/// Writes a key.
void weir_put(weir_place at, const char *store, weir_bytes key, weir_bytes value);

/// Writes a key, with JSON as its value.
void weir_put_json(weir_place at, const char *store, weir_bytes key, const weir_json *value);

/// Removes a key, if it is there.
void weir_delete(weir_place at, const char *store, weir_bytes key);

/// A key of a store, with its value.
typedef struct weir_entry {
    const char *store;
    weir_bytes key;
    weir_bytes value;
} weir_entry;

/// Entries in the order of their keys' bytes, fetched a page at a time. It needs no closing.
typedef struct weir_scan weir_scan;

/// Scans from `start`, inclusive, to `end`, exclusive. Null leaves that side open.
weir_scan *weir_range(weir_place at, const char *store, weir_bytes start, weir_bytes end);

/// Scans the keys that begin with `prefix`.
weir_scan *weir_prefix(weir_place at, const char *store, weir_bytes prefix);

/// Reads the next entry, or returns false if there is none.
bool weir_next(weir_scan *scan, weir_entry *entry);

// Timers and time, in milliseconds since 1970

/// What a timer waits for: the watermark or the wall clock.
typedef enum weir_timer_kind {
    /// The watermark, `weir_clock`.
    WEIR_EVENT_TIME,
    /// The wall clock, `weir_wall_clock`.
    WEIR_PROCESSING_TIME,
} weir_timer_kind;

/// Sets a durable timer, for a processor that has `on_timer`. Setting it twice makes one timer. A
/// null key counts as empty.
void weir_set_timer(weir_place at, weir_timer_kind kind, weir_bytes key, int64_t time);

/// Removes a timer, if it is set.
void weir_cancel_timer(weir_place at, weir_timer_kind kind, weir_bytes key, int64_t time);

/// The step's watermark: how far event time has come. It is `INT64_MIN` before event time begins,
/// and `INT64_MAX` once the input is over for good.
int64_t weir_clock(weir_place at);

/// The time of day. It stands still during a batch.
int64_t weir_wall_clock(weir_place at);

// The step

/// The step's `config` table, as an object. It cannot be changed, and lasts as long as the
/// instance.
weir_json *weir_config(void);

/// The step's name in the manifest. It lasts as long as the instance.
const char *weir_step(void);

/// The partition being processed.
uint32_t weir_partition(void);

/// How much a line of the log matters.
typedef enum weir_level { WEIR_DEBUG, WEIR_INFO, WEIR_WARN, WEIR_ERROR } weir_level;

/// Writes a `printf` message to the application's log, where stdout and stderr go too.
void weir_log(weir_place at, weir_level level, const char *format, ...) WEIR_PRINTF(3);

/// Adds to a counter; `amount` is not negative. A metric's name is 1 to 64 ASCII letters, digits
/// and `_`, and a step has at most 100 names.
void weir_count(weir_place at, const char *name, int64_t amount);

/// Sets a gauge.
void weir_gauge(weir_place at, const char *name, double value);

// Exports

/// One function that a manifest can name. Set the fields of one kind, by their names.
///
/// An aggregator or a scalar function has no stores, timers, watermark, wall clock or outputs. Its
/// `value` is the call's one argument, or else an array of its arguments.
typedef struct weir_function {
    /// What a manifest calls it.
    const char *name;
    /// Optional. Runs once in each instance, first: the place to read `weir_config`.
    void (*open)(void);

    /// A processor: handles a record.
    void (*process)(weir_record record);
    /// Optional. Handles a timer, given as a record with its key and time, and a null value.
    void (*on_timer)(weir_record timer, weir_timer_kind kind);
    /// Optional. The version of what it stores, if that is after 1. Needs `migrate`.
    uint32_t state_version;
    /// Returns the new value of an entry that any earlier `version` wrote, or null to delete it.
    weir_bytes (*migrate)(weir_entry entry, uint32_t version);

    /// An aggregator: returns an accumulator that has had no value.
    weir_json *(*start)(void);
    /// Returns the accumulator with a value added: the same one, changed, or another.
    weir_json *(*add)(weir_json *accumulator, weir_json *value);
    /// Optional, for tables and other input with retractions. Takes back a value that was added.
    weir_json *(*retract)(weir_json *accumulator, weir_json *value);
    /// Optional, for windows that combine. Adds all that is in an accumulator of later values.
    weir_json *(*merge)(weir_json *accumulator, weir_json *later);
    /// Returns the accumulator's result, and must leave it as it is.
    weir_json *(*finish)(weir_json *accumulator);

    /// A scalar function: returns its result.
    weir_json *(*scalar)(weir_json *value);
} weir_function;

/// Lists a program's functions, once, outside any function:
///
///     WEIR_EXPORT({.name = "a", .process = a}, {.name = "b", .scalar = b});
#define WEIR_EXPORT(...)                                \
    const weir_function weir_exports[] = {__VA_ARGS__}; \
    const size_t weir_export_count = sizeof weir_exports / sizeof *weir_exports

// The rest is how the macros work, and no part of the API.

extern const weir_function weir_exports[];
extern const size_t weir_export_count;

#ifndef WEIR_INTERNAL
#define WEIR_QUOTE(text) #text
#define WEIR_PLACE(line) __FILE__ ":" WEIR_QUOTE(line)
#define WEIR_HERE WEIR_PLACE(__LINE__)

#define weir_fail(...) weir_fail(WEIR_HERE, __VA_ARGS__)
#define weir_text(...) weir_text(WEIR_HERE, __VA_ARGS__)
#define weir_json_parse(...) weir_json_parse(WEIR_HERE, __VA_ARGS__)
#define weir_json_write(...) weir_json_write(WEIR_HERE, __VA_ARGS__)
#define weir_json_kind_of(...) weir_json_kind_of(WEIR_HERE, __VA_ARGS__)
#define weir_json_as_bool(...) weir_json_as_bool(WEIR_HERE, __VA_ARGS__)
#define weir_json_as_int(...) weir_json_as_int(WEIR_HERE, __VA_ARGS__)
#define weir_json_as_double(...) weir_json_as_double(WEIR_HERE, __VA_ARGS__)
#define weir_json_as_string(...) weir_json_as_string(WEIR_HERE, __VA_ARGS__)
#define weir_json_field(...) weir_json_field(WEIR_HERE, __VA_ARGS__)
#define weir_json_find(...) weir_json_find(WEIR_HERE, __VA_ARGS__)
#define weir_json_size(...) weir_json_size(WEIR_HERE, __VA_ARGS__)
#define weir_json_item(...) weir_json_item(WEIR_HERE, __VA_ARGS__)
#define weir_json_name(...) weir_json_name(WEIR_HERE, __VA_ARGS__)
#define weir_json_double(...) weir_json_double(WEIR_HERE, __VA_ARGS__)
#define weir_json_string(...) weir_json_string(WEIR_HERE, __VA_ARGS__)
#define weir_json_push(...) weir_json_push(WEIR_HERE, __VA_ARGS__)
#define weir_json_set(...) weir_json_set(WEIR_HERE, __VA_ARGS__)
#define weir_emit(...) weir_emit(WEIR_HERE, __VA_ARGS__)
#define weir_emit_to(...) weir_emit_to(WEIR_HERE, __VA_ARGS__)
#define weir_get(...) weir_get(WEIR_HERE, __VA_ARGS__)
#define weir_get_json(...) weir_get_json(WEIR_HERE, __VA_ARGS__)
#define weir_put(...) weir_put(WEIR_HERE, __VA_ARGS__)
#define weir_put_json(...) weir_put_json(WEIR_HERE, __VA_ARGS__)
#define weir_delete(...) weir_delete(WEIR_HERE, __VA_ARGS__)
#define weir_range(...) weir_range(WEIR_HERE, __VA_ARGS__)
#define weir_prefix(...) weir_prefix(WEIR_HERE, __VA_ARGS__)
#define weir_set_timer(...) weir_set_timer(WEIR_HERE, __VA_ARGS__)
#define weir_cancel_timer(...) weir_cancel_timer(WEIR_HERE, __VA_ARGS__)
#define weir_clock() weir_clock(WEIR_HERE)
#define weir_wall_clock() weir_wall_clock(WEIR_HERE)
#define weir_log(...) weir_log(WEIR_HERE, __VA_ARGS__)
#define weir_count(...) weir_count(WEIR_HERE, __VA_ARGS__)
#define weir_gauge(...) weir_gauge(WEIR_HERE, __VA_ARGS__)
#endif

#ifdef __cplusplus
}
#endif

#endif
