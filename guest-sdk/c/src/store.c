// Stores and tables, and scans of them.

#include "host.h"

// Enough to spread the cost of a call, and few enough that a scan that is left early wastes little.
enum { PAGE_ENTRIES = 128 };

struct weir_scan {
    const weir__handle *store;
    uint32_t input;
    // Null for a range.
    weir_bytes prefix;
    weir_bytes end;
    // Where the next page starts, or null if there is none.
    weir_bytes start;
    // What is left of the present page.
    const char *bytes;
    const uint32_t *lengths;
    size_t entries;
};

static weir__handles stores = {.open = weir__host_open_store};

static void refuse_null(weir_place at, const char *what, weir_bytes bytes) {
    if (!bytes.data) weir_fail(at, "the %s is null", what);
}

static weir_bytes or_null(host_option option) {
    return option.is_some ? option.bytes : WEIR_NULL;
}

weir_bytes weir_get(weir_place at, const char *store, weir_bytes key) {
    uint32_t input = weir__input(at), number = weir__open(at, &stores, store)->number;
    refuse_null(at, "key", key);
    host_option value;
    weir__landing = &weir__scratch;
    weir__host_get(number, input, key.data, key.size, &value);
    weir__landing = &weir__lasting;
    return or_null(value);
}

weir_json *weir_get_json(weir_place at, const char *store, weir_bytes key) {
    weir_bytes value = weir_get(at, store, key);
    return value.data ? weir__parse(at, &weir__scratch, "the stored value", value) : NULL;
}

void weir_put(weir_place at, const char *store, weir_bytes key, weir_bytes value) {
    uint32_t input = weir__input(at), number = weir__open(at, &stores, store)->number;
    refuse_null(at, "key", key);
    refuse_null(at, "value", value);
    weir__host_put(number, input, key.data, key.size, value.data, value.size);
}

void weir_put_json(weir_place at, const char *store, weir_bytes key, const weir_json *value) {
    weir_put(at, store, key, weir_json_write(at, value));
}

void weir_delete(weir_place at, const char *store, weir_bytes key) {
    uint32_t input = weir__input(at), number = weir__open(at, &stores, store)->number;
    refuse_null(at, "key", key);
    weir__host_delete(number, input, key.data, key.size);
}

// The bounds are copied, since the caller's may be gone by the time a page is fetched.
weir_scan *weir_range(weir_place at, const char *store, weir_bytes start, weir_bytes end) {
    weir_scan *scan = weir_alloc(sizeof *scan);
    scan->input = weir__input(at);
    scan->store = weir__open(at, &stores, store);
    scan->start = start.data ? weir__copy(&weir__scratch, start) : weir_str("");
    scan->end = weir__copy(&weir__scratch, end);
    return scan;
}

weir_scan *weir_prefix(weir_place at, const char *store, weir_bytes prefix) {
    refuse_null(at, "prefix", prefix);
    weir_scan *scan = weir_range(at, store, prefix, WEIR_NULL);
    scan->prefix = scan->start;
    return scan;
}

static void fetch_page(weir_scan *scan) {
    weir_bytes prefix = scan->prefix, start = scan->start, end = scan->end;
    host_page page;
    weir__landing = &weir__scratch;
    if (prefix.data) {
        weir__host_prefix(scan->store->number, scan->input, prefix.data, prefix.size, true,
                          start.data, start.size, PAGE_ENTRIES, &page);
    } else {
        weir__host_range(scan->store->number, scan->input, start.data, start.size, end.data != NULL,
                         end.data, end.size, PAGE_ENTRIES, &page);
    }
    weir__landing = &weir__lasting;
    scan->start = or_null(page.next);
    scan->bytes = page.parts.bytes.data;
    scan->lengths = page.parts.lengths.items;
    scan->entries = page.parts.lengths.count / 2;
}

static weir_bytes take(weir_scan *scan) {
    weir_bytes part = {scan->bytes, *scan->lengths++};
    scan->bytes += part.size;
    return part;
}

bool weir_next(weir_scan *scan, weir_entry *entry) {
    // A page can be empty and still have a next.
    while (scan->entries == 0) {
        if (!scan->start.data) return false;
        fetch_page(scan);
    }
    scan->entries--;
    entry->store = scan->store->name;
    entry->key = take(scan);
    entry->value = take(scan);
    return true;
}
