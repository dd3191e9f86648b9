// The life of an instance: listing its functions, binding it to one, and memory for each call.

// For `getentropy`, `srandom` and `srand48`.
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "host.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

const weir_function *weir__bound;
weir__arena weir__call;
weir__arena *weir__landing = &weir__lasting;

__attribute__((export_name("cabi_realloc"))) void *weir__realloc(void *old, size_t old_size,
                                                                 size_t alignment, size_t size) {
    (void)alignment;
    void *memory = weir__allocate(weir__landing, size);
    return old_size > 0 ? memcpy(memory, old, old_size < size ? old_size : size) : memory;
}

void weir__begin_call(void) {
    weir__landing = &weir__lasting;
}

void weir__end_call(void) {
    fflush(stdout);
    weir__reset(&weir__scratch);
    weir__reset(&weir__call);
    weir__landing = &weir__call;
}

weir_json *weir__returned(weir_json *json, const char *field) {
    if (!json)
        weir_fail(NULL, "the `%s` of `%s` returned NULL, not JSON", field, weir__bound->name);
    return json;
}

// What is wrong with an entry of `WEIR_EXPORT`, or NULL.
static const char *mistake(const weir_function *f) {
    bool is_processor = f->process || f->on_timer || f->state_version || f->migrate;
    bool is_aggregator = f->start || f->add || f->retract || f->merge || f->finish;
    if (is_processor + is_aggregator + (f->scalar != NULL) != 1) {
        return "the fields of one kind: a processor, an aggregator or a scalar function";
    }
    if (is_processor && !f->process) return "`process`";
    if (is_aggregator && !(f->start && f->add && f->finish)) return "`start`, `add` and `finish`";
    if (f->state_version > 1 && !f->migrate) return "`migrate`, since it has a `state_version`";
    if (f->migrate && f->state_version < 2) return "a `state_version` after 1, to `migrate` to";
    for (const weir_function *earlier = weir_exports; earlier < f; earlier++) {
        if (strcmp(earlier->name, f->name) == 0) return "a name of its own";
    }
    return NULL;
}

typedef struct {
    weir_bytes name;
    weir_bytes kind;
    host_list features;
} listing;

static listing describe(const weir_function *f) {
    if (!f->name) weir_fail(NULL, "each entry of WEIR_EXPORT needs a `name`");
    weir__check_text(NULL, "a name in WEIR_EXPORT", weir_str(f->name));
    if (mistake(f)) weir_fail(NULL, "`%s` in WEIR_EXPORT needs %s", f->name, mistake(f));

    // No kind has more than two.
    weir_bytes *features = weir_alloc(2 * sizeof *features);
    size_t count = 0;
    if (f->on_timer) features[count++] = weir_str("timers");
    if (f->migrate) features[count++] = weir_format("state-version=%u", f->state_version);
    if (f->merge) features[count++] = weir_str("merge");
    if (f->retract) features[count++] = weir_str("retract");
    const char *kind = f->process ? "processor" : f->add ? "aggregator" : "scalar";
    return (listing){weir_str(f->name), weir_str(kind), {features, count}};
}

EXPORT("catalog", "functions") host_list *weir__functions(void) {
    static host_list result;
    listing *listings = weir_alloc(weir_export_count * sizeof *listings);
    for (size_t i = 0; i < weir_export_count; i++) listings[i] = describe(&weir_exports[i]);
    result = (host_list){listings, weir_export_count};
    return &result;
}

// Otherwise every instance would draw the same numbers.
static void seed_generators(void) {
    unsigned seeds[3];
    if (getentropy(seeds, sizeof seeds) != 0) weir_fail(NULL, "the host gave no random bytes");
    srand(seeds[0]);
    srandom(seeds[1]);
    srand48((long)seeds[2]);
}

static host_result *bind(const char *name, size_t size) {
    static host_result result;
    weir__begin_call();
    for (size_t i = 0; i < weir_export_count; i++) {
        const weir_function *function = &weir_exports[i];
        if (weir_equal(weir_str(function->name), (weir_bytes){name, size})) weir__bound = function;
    }
    if (weir__bound) {
        // So that lines on stdout keep their order among those on stderr and in the log.
        setvbuf(stdout, NULL, _IOLBF, 0);
        seed_generators();
        if (weir__bound->open) weir__bound->open();
    } else {
        result = (host_result){.is_error = true, .error = weir_str("there is no such function")};
    }
    weir__end_call();
    return &result;
}

EXPORT("processor", "open") host_result *weir__open_processor(const char *name, size_t size) {
    return bind(name, size);
}

EXPORT("aggregator", "open") host_result *weir__open_aggregator(const char *name, size_t size) {
    return bind(name, size);
}

EXPORT("scalar", "open") host_result *weir__open_scalar(const char *name, size_t size) {
    return bind(name, size);
}
