// A record's headers. A change makes a new array, since copies of the record share the old one.

#include "sdk.h"

weir_bytes weir_get_header(weir_record record, const char *name) {
    for (size_t i = record.header_count; i-- > 0;) {
        if (weir_equal(record.headers[i].name, weir_str(name))) return record.headers[i].value;
    }
    return WEIR_NULL;
}

// Leaves out the headers named `removed`, and appends `added` unless it is NULL.
static void rebuild(weir_record *record, weir_bytes removed, const weir_header *added) {
    weir_header *headers =
        weir__allocate(&weir__scratch, (record->header_count + 1) * sizeof *headers);
    size_t count = 0;
    for (size_t i = 0; i < record->header_count; i++) {
        if (!weir_equal(record->headers[i].name, removed)) headers[count++] = record->headers[i];
    }
    if (added) headers[count++] = *added;
    record->headers = headers;
    record->header_count = count;
}

void weir_set_header(weir_record *record, const char *name, weir_bytes value) {
    rebuild(record, weir_str(name), &(weir_header){weir_str(name), value});
}

void weir_add_header(weir_record *record, const char *name, weir_bytes value) {
    rebuild(record, WEIR_NULL, &(weir_header){weir_str(name), value});
}

void weir_remove_header(weir_record *record, const char *name) {
    rebuild(record, weir_str(name), NULL);
}
