// Bytes, and strict UTF-8.

#include "sdk.h"

#include <stdarg.h>
#include <stdio.h>

// The size of the character that begins with a byte beyond ASCII, or 0 if it is malformed.
static size_t character_size(const unsigned char *bytes, size_t available) {
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    size_t size = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8 || size > available) return 0;
    uint32_t code = bytes[0] & (0x7f >> size);
    for (size_t i = 1; i < size; i++) {
        if ((bytes[i] & 0xc0) != 0x80) return 0;
        code = code << 6 | (bytes[i] & 0x3f);
    }
    bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
    return code < least[size] || code > 0x10ffff || is_surrogate ? 0 : size;
}

size_t weir__text_size(weir_bytes bytes) {
    const unsigned char *data = (const unsigned char *)bytes.data;
    size_t valid = 0;
    while (valid < bytes.size) {
        size_t size = data[valid] < 0x80 ? 1 : character_size(data + valid, bytes.size - valid);
        if (size == 0) break;
        valid += size;
    }
    return valid;
}

void weir__check_text(weir_place at, const char *what, weir_bytes bytes) {
    size_t valid = weir__text_size(bytes);
    if (valid < bytes.size) weir_fail(at, "%s is not text: invalid UTF-8 at byte %zu", what, valid);
}

weir_bytes weir__repair_text(char *string) {
    size_t size = strlen(string), valid = 0;
    while ((valid += weir__text_size((weir_bytes){string + valid, size - valid})) < size) {
        string[valid] = '?';
    }
    return (weir_bytes){string, size};
}

bool weir_is_text(weir_bytes bytes) {
    return !bytes.data || weir__text_size(bytes) == bytes.size;
}

char *weir_text(weir_place at, weir_bytes bytes) {
    if (!bytes.data) return NULL;
    weir__check_text(at, "the data", bytes);
    return (char *)weir__copy(&weir__scratch, bytes).data;
}

bool weir_equal(weir_bytes a, weir_bytes b) {
    if (!a.data || !b.data) return a.data == b.data;
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

weir_bytes weir_format(const char *format, ...) {
    // Most results fit the first guess, and are formatted only once.
    for (size_t room = 64;;) {
        char *text = weir__allocate(&weir__scratch, room);
        va_list arguments;
        va_start(arguments, format);
        int size = vsnprintf(text, room, format, arguments);
        va_end(arguments);
        if (size < 0) weir_fail(NULL, "`weir_format` cannot format \"%s\"", format);
        if ((size_t)size < room) return (weir_bytes){text, (size_t)size};
        room = (size_t)size + 1;
    }
}
