// What every kind of function may use: the step's config, its log and its metrics.

#include "host.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

// The host cuts a line here too.
enum { LINE_BYTES = 4096, METRIC_NAME_BYTES = 64 };

weir_json *weir_config(void) {
    static weir_json *config;
    if (!config) {
        weir_bytes json;
        weir__host_config(&json);
        config = weir__parse(NULL, &weir__lasting, "the config", json);
    }
    return config;
}

const char *weir_step(void) {
    static weir_bytes name;
    if (!name.data) {
        weir__host_step(&name);
        name = weir__copy(&weir__lasting, name);
    }
    return name.data;
}

uint32_t weir_partition(void) {
    return weir__host_partition();
}

void weir_log(weir_place at, weir_level level, const char *format, ...) {
    static char line[LINE_BYTES + 1];
    if ((unsigned)level > WEIR_ERROR) weir_fail(at, "%d is no log level", (int)level);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    weir_bytes message = weir__repair_text(line);
    weir__host_log(level, message.data, message.size);
}

static size_t checked_size(weir_place at, const char *name) {
    if (!name) weir_fail(at, "the name is NULL");
    size_t size = 0;
    while (isalnum((unsigned char)name[size]) || name[size] == '_') size++;
    if (name[size] != '\0' || size == 0 || size > METRIC_NAME_BYTES) {
        weir_fail(at, "`%s` cannot name a metric: use 1 to 64 ASCII letters, digits or `_`", name);
    }
    return size;
}

void weir_count(weir_place at, const char *name, int64_t amount) {
    if (amount < 0) weir_fail(at, "a counter cannot go down, by %lld", (long long)amount);
    weir__host_count(name, checked_size(at, name), (uint64_t)amount);
}

void weir_gauge(weir_place at, const char *name, double value) {
    weir__host_gauge(name, checked_size(at, name), value);
}
