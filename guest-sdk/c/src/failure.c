// Turns each way of failing into one line that names the user's source.
//
// A failure leaves through `log.abort`, since there is no unwinding C's stack without WebAssembly
// exceptions. The host treats that as it does a returned error: it undoes the batch, reports the
// message and drops the instance, so nothing here needs cleaning up.

#include "host.h"

#include <stdarg.h>
#include <stdio.h>

// Together they are within what the host keeps of a line, so a long message cannot hide its place.
enum { MESSAGE_BYTES = 3072, PLACE_BYTES = 512 };

void weir_fail(weir_place at, const char *format, ...) {
    static char line[MESSAGE_BYTES + PLACE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, MESSAGE_BYTES, format, arguments);
    va_end(arguments);

    size_t size = strlen(line);
    while (size > 0 && line[size - 1] == '\n') line[--size] = '\0';
    // The compiler puts `./` before a header that is beside the file that includes it.
    if (at) snprintf(line + size, PLACE_BYTES, ", at %s", strncmp(at, "./", 2) ? at : at + 2);
    fflush(stdout);
    weir_bytes message = weir__repair_text(line);
    weir__host_abort(message.data, message.size);
}

static weir_place place(const char *file, int line) {
    static char text[PLACE_BYTES];
    snprintf(text, sizeof text, "%s:%d", file, line);
    return text;
}

// Replaces the C library's, whose message would go to the log and be undone with the batch.
// This file must be linked before any that asserts, or the linker takes the library's as well.
WEIR_NORETURN void __assert_fail(const char *test, const char *file, int line,
                                 const char *function) {
    (void)function;
    weir_fail(place(file, line), "assertion failed: %s", test);
}

// WebAssembly lets a program use address 0 and overrun an array, so `weir build` has the compiler
// check for these. Each check calls its handler with data that begins as this does.
typedef struct {
    const char *file;
    int line;
} check;

WEIR_NORETURN void __ubsan_handle_type_mismatch_v1_abort(const check *failed, uintptr_t pointer) {
    (void)pointer;
    weir_fail(place(failed->file, failed->line), "a null pointer was used");
}

WEIR_NORETURN void __ubsan_handle_out_of_bounds_abort(const check *failed, uintptr_t index) {
    (void)index;
    weir_fail(place(failed->file, failed->line), "an array's index is out of range");
}

WEIR_NORETURN void __ubsan_handle_divrem_overflow_abort(const check *failed, uintptr_t dividend,
                                                        uintptr_t divisor) {
    (void)dividend, (void)divisor;
    weir_fail(place(failed->file, failed->line), "division by zero");
}
