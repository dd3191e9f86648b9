// What the SDK's files share that does not involve the host.

#ifndef WEIR_SDK_H
#define WEIR_SDK_H

// Within the SDK a place is passed on by hand, so that errors name the user's line.
#define WEIR_INTERNAL
#include "../include/weir.h"

#include <string.h>

// memory.c

// Memory that is given out in pieces and reclaimed at once. All zeros is an empty one.
typedef struct {
    struct weir__chunk *chunks;
    char *free;
    size_t room;
    // How much has been given out since the last reset.
    size_t used;
} weir__arena;

// Reset after each record, timer, value or entry.
extern weir__arena weir__scratch;
// Never reset.
extern weir__arena weir__lasting;

// Not zeroed, and never NULL, even for a size of 0.
void *weir__allocate(weir__arena *, size_t size);
void weir__reset(weir__arena *);
// A copy with a NUL after it. Null stays null.
weir_bytes weir__copy(weir__arena *, weir_bytes);

// Bytes that grow, on the heap. All zeros is an empty one.
typedef struct {
    char *data;
    size_t size;
    size_t capacity;
} weir__buffer;

void weir__reserve(weir__buffer *, size_t more);

static inline void weir__append(weir__buffer *buffer, const void *data, size_t size) {
    if (size == 0) return;
    if (size > buffer->capacity - buffer->size) weir__reserve(buffer, size);
    memcpy(buffer->data + buffer->size, data, size);
    buffer->size += size;
}

static inline weir_bytes weir__contents(const weir__buffer *buffer) {
    return (weir_bytes){buffer->data, buffer->size};
}

// text.c

// How many of the bytes, from the first, are UTF-8.
size_t weir__text_size(weir_bytes);
// Fails unless all are.
void weir__check_text(weir_place at, const char *what, weir_bytes);
// Makes a string UTF-8, which the host insists on, by putting `?` for each byte that is not.
weir_bytes weir__repair_text(char *string);

// json_parse.c and json_write.c

// `what` names the document in an error. JSON in any arena but the scratch one cannot be changed.
weir_json *weir__parse(weir_place at, weir__arena *, const char *what, weir_bytes document);
void weir__write(weir_place at, weir__buffer *, const weir_json *);

#endif
