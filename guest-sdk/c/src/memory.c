// Arenas and growing buffers.

#include "sdk.h"

#include <stdlib.h>

enum {
    ALIGNMENT = _Alignof(max_align_t),
    // `malloc` rounds up to a power of two, after adding a few bytes of its own.
    CHUNK_BYTES = 65536 - 128,
    // A piece beyond this gets a chunk to itself, so that little of a shared one goes to waste.
    LARGE_BYTES = CHUNK_BYTES / 4,
};

// The first of an arena's chunks is the one being cut up.
struct weir__chunk {
    struct weir__chunk *next;
    _Alignas(max_align_t) char bytes[];
};

weir__arena weir__scratch;
weir__arena weir__lasting;

// Keeps sums of sizes from wrapping.
static void check_size(size_t size) {
    if (size > SIZE_MAX / 4) weir_fail(NULL, "cannot allocate %zu bytes", size);
}

static void *resize(void *memory, size_t size) {
    memory = realloc(memory, size);
    if (!memory) weir_fail(NULL, "there is no memory left for %zu bytes", size);
    return memory;
}

static char *insert_chunk(struct weir__chunk **link, size_t size) {
    struct weir__chunk *chunk = resize(NULL, sizeof *chunk + size);
    chunk->next = *link;
    *link = chunk;
    return chunk->bytes;
}

void *weir__allocate(weir__arena *arena, size_t size) {
    check_size(size);
    size = (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    arena->used += size;
    bool is_large = size > LARGE_BYTES;
    if (!arena->chunks || (size > arena->room && !is_large)) {
        arena->free = insert_chunk(&arena->chunks, CHUNK_BYTES);
        arena->room = CHUNK_BYTES;
    }
    if (is_large) return insert_chunk(&arena->chunks->next, size);
    char *piece = arena->free;
    arena->free += size;
    arena->room -= size;
    return piece;
}

void weir__reset(weir__arena *arena) {
    struct weir__chunk *kept = arena->chunks;
    if (!kept) return;
    while (kept->next) {
        struct weir__chunk *spare = kept->next;
        kept->next = spare->next;
        free(spare);
    }
    *arena = (weir__arena){.chunks = kept, .free = kept->bytes, .room = CHUNK_BYTES};
}

weir_bytes weir__copy(weir__arena *arena, weir_bytes bytes) {
    if (!bytes.data) return WEIR_NULL;
    check_size(bytes.size);
    char *copy = weir__allocate(arena, bytes.size + 1);
    memcpy(copy, bytes.data, bytes.size);
    copy[bytes.size] = '\0';
    return (weir_bytes){copy, bytes.size};
}

void *weir_alloc(size_t size) {
    return memset(weir__allocate(&weir__scratch, size), 0, size);
}

void weir__reserve(weir__buffer *buffer, size_t more) {
    check_size(more);
    size_t needed = buffer->size + more;
    buffer->capacity = needed > 2 * buffer->capacity ? needed : 2 * buffer->capacity;
    buffer->data = resize(buffer->data, buffer->capacity);
}
