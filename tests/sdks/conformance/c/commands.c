// A processor that does what each record's words say, and answers in JSON.

#include "guest.h"

#include <stdio.h>
#include <string.h>

enum { MAX_WORDS = 3 };

typedef struct {
    size_t count;
    weir_bytes words[MAX_WORDS];
    weir_record record;
} command;

// Splits at each space, so a word can be empty. A NUL follows each.
static command parse(weir_record record) {
    command c = {.record = record};
    for (char *rest = weir_text(record.value); rest;) {
        if (c.count == MAX_WORDS) weir_fail("that is no command");
        char *word = rest;
        if ((rest = strchr(rest, ' '))) *rest++ = '\0';
        c.words[c.count++] = weir_str(word);
    }
    return c;
}

static bool is(const command *c, const char *verb, size_t arguments) {
    return c->count == 1 + arguments && weir_equal(c->words[0], weir_str(verb));
}

static int64_t number(weir_bytes word) {
    return weir_json_as_int(weir_json_parse(word));
}

static weir_json *alone(weir_json *found) {
    weir_json *array = weir_json_array();
    weir_json_push(array, found ? found : weir_json_null());
    return array;
}

static weir_json *listing(weir_scan *scan) {
    weir_json *entries = weir_json_array();
    for (weir_entry entry; weir_next(scan, &entry);) {
        weir_json_push(entries, pair(weir_json_string(entry.key), weir_json_parse(entry.value)));
    }
    return entries;
}

static bool use_json_store(const command *c) {
    const weir_bytes *words = c->words;
    if (is(c, "put", 2)) {
        weir_put_json("json", words[1], weir_json_parse(words[2]));
    } else if (is(c, "get", 1)) {
        emit_json(c->record, alone(weir_get_json("json", words[1])));
    } else if (is(c, "delete", 1)) {
        weir_delete("json", words[1]);
    } else if (is(c, "range", 2)) {
        emit_json(c->record, listing(weir_range("json", words[1], words[2])));
    } else if (is(c, "from", 1)) {
        emit_json(c->record, listing(weir_range("json", words[1], WEIR_NULL)));
    } else if (is(c, "prefix", 1)) {
        emit_json(c->record, listing(weir_prefix("json", words[1])));
    } else if (is(c, "fill", 1)) {
        for (long long n = 0, count = number(words[1]); n < count; n++) {
            weir_put_json("json", weir_format("n/%lld", n), weir_json_int(n));
        }
    } else if (is(c, "sum", 0)) {
        int64_t sum = 0;
        weir_scan *scan = weir_prefix("json", weir_str("n/"));
        for (weir_entry entry; weir_next(scan, &entry);) sum += number(entry.value);
        emit_json(c->record, weir_json_int(sum));
    } else if (is(c, "row", 1)) {
        emit_json(c->record, alone(weir_get_json("rows", words[1])));
    } else if (is(c, "rows", 1)) {
        emit_json(c->record, listing(weir_prefix("rows", words[1])));
    } else {
        return false;
    }
    return true;
}

// The writes take the record's key, which need not be text, as the key or value to store.
static bool use_raw_store(const command *c) {
    weir_record record = c->record;
    weir_bytes key = record.key.data ? record.key : weir_str("");
    if (is(c, "raw-put", 1)) {
        weir_put("raw", c->words[1], key);
    } else if (is(c, "raw-put-at", 1)) {
        weir_put("raw", key, c->words[1]);
    } else if (is(c, "raw-get", 1)) {
        emit_value(record, weir_get("raw", c->words[1]));
    } else if (is(c, "raw-scan", 0)) {
        weir_scan *scan = weir_range("raw", WEIR_NULL, WEIR_NULL);
        for (weir_entry entry; weir_next(scan, &entry);) {
            record.key = entry.key;
            emit_value(record, entry.value);
        }
    } else {
        return false;
    }
    return true;
}

static bool use_time(const command *c) {
    weir_bytes key = c->record.key;
    if (is(c, "timer", 1)) {
        weir_set_timer(WEIR_EVENT_TIME, key, number(c->words[1]));
    } else if (is(c, "timer-for", 2)) {
        weir_set_timer(WEIR_EVENT_TIME, c->words[1], number(c->words[2]));
    } else if (is(c, "cancel", 1)) {
        weir_cancel_timer(WEIR_EVENT_TIME, key, number(c->words[1]));
    } else if (is(c, "wall-timer", 1)) {
        weir_set_timer(WEIR_PROCESSING_TIME, key, weir_wall_clock() + number(c->words[1]));
    } else if (is(c, "clock", 0)) {
        emit_json(c->record, weir_json_int(weir_clock()));
    } else {
        return false;
    }
    return true;
}

static bool use_surroundings(const command *c) {
    if (is(c, "where", 0)) {
        weir_json *step = weir_json_string(weir_str(weir_step()));
        emit_json(c->record, pair(step, weir_json_int(weir_partition())));
    } else if (is(c, "config", 0)) {
        weir_json *greeting = weir_json_field(weir_config(), "greeting");
        emit_json(c->record, pair(greeting, weir_json_field(weir_config(), "limits")));
    } else if (is(c, "log", 1)) {
        for (weir_level level = WEIR_DEBUG; level <= WEIR_ERROR; level++) {
            weir_log(level, "logged %s", c->words[1].data);
        }
    } else if (is(c, "print", 1)) {
        printf("printed %s\n", c->words[1].data);
    } else if (is(c, "measure", 0)) {
        weir_count("apples", 3);
        weir_gauge("depth", 1.5);
    } else {
        return false;
    }
    return true;
}

static bool go_wrong(const command *c) {
    weir_record record = c->record;
    if (is(c, "flood", 1)) {
        record.value = (weir_bytes){memset(weir_alloc(1000), 'x', 1000), 1000};
        for (int64_t left = number(c->words[1]); left > 0; left--) weir_emit_to("flood", record);
    } else if (is(c, "fail", 0)) {
        weir_put_json("json", weir_str("spoilt"), weir_json_bool(true));
        emit_json(record, weir_json_string(weir_str("spoilt")));
        weir_fail("told to fail: %s", "é");
    } else if (is(c, "crash", 0)) {
        // A mistake that nobody checks for: an index out of range.
        emit_value(record, c->words[c->count + 8]);
    } else if (is(c, "no-store", 0)) {
        weir_delete("absent", weir_str(""));
    } else if (is(c, "no-output", 0)) {
        weir_emit_to("absent", record);
    } else {
        return false;
    }
    return true;
}

void obey(weir_record record) {
    command c = parse(record);
    bool is_known = use_json_store(&c) || use_raw_store(&c) || use_time(&c) ||
                    use_surroundings(&c) || go_wrong(&c);
    if (!is_known) weir_fail("that is no command");
}

void ring(weir_record timer, weir_timer_kind kind) {
    if (weir_equal(timer.key, weir_str("fail"))) weir_fail("told to fail: é");
    weir_bytes clock = weir_str(kind == WEIR_EVENT_TIME ? "event" : "wall");
    weir_json *answer = pair(weir_json_string(clock), weir_json_string(timer.key));
    weir_json_push(answer, weir_json_int(timer.timestamp));
    emit_json(timer, answer);
}
