// Counts the words in lines of text.
//
// `split` makes each word a key, so the host sends all of a word's records to one partition, where
// `count` keeps its total.

#include <limits.h>
#include <locale.h>
#include <stdlib.h>
#include <wctype.h>
#include <weir.h>

// What each word adds to its count: 1 unless the config gives it.
static int64_t step = 1;

static void use_utf8(void) {
    if (!setlocale(LC_CTYPE, "C.UTF-8")) weir_fail("the C library has no UTF-8 locale");
}

// The characters of a line, with a NUL after them.
static wchar_t *decode(weir_bytes line, size_t *count) {
    const char *text = weir_text(line);
    wchar_t *characters = weir_alloc((line.size + 1) * sizeof *characters);
    *count = 0;
    for (size_t i = 0; i < line.size;) {
        int size = mbtowc(&characters[(*count)++], text + i, line.size - i);
        // A NUL counts as no bytes.
        i += size > 0 ? (size_t)size : 1;
    }
    return characters;
}

static weir_bytes lower_case(const wchar_t *word, size_t length) {
    char *text = weir_alloc(length * MB_LEN_MAX);
    size_t size = 0;
    for (size_t i = 0; i < length; i++) {
        // `towlower` sees one letter, and cannot know that this one ends its word.
        bool is_final_sigma = word[i] == L'Σ' && i > 0 && i == length - 1;
        size += (size_t)wctomb(text + size, is_final_sigma ? L'ς' : (wchar_t)towlower(word[i]));
        if (word[i] == L'İ') size += (size_t)wctomb(text + size, L'\u0307');
    }
    return (weir_bytes){text, size};
}

// Emits each run of letters, in lower case, as a key.
static void split(weir_record record) {
    size_t count;
    const wchar_t *line = decode(record.value, &count);
    record.value = weir_str("");
    for (size_t start = 0, end = 0; end <= count; end++) {
        if (iswalpha(line[end])) continue;
        if (end > start) {
            record.key = lower_case(line + start, end - start);
            weir_emit(record);
        }
        start = end + 1;
    }
}

static void read_config(void) {
    weir_json *given = weir_json_find(weir_config(), "step");
    if (weir_json_size(weir_config()) > (given ? 1 : 0)) weir_fail("the only setting is `step`");
    if (given) step = weir_json_as_int(given);
    if (step < 0) weir_fail("`step` cannot be negative");
}

// Emits the running count of each key.
static void count(weir_record record) {
    if (!record.key.data) weir_fail("the record has no word as its key");
    weir_json *before = weir_get_json("counts", record.key);
    record.value = weir_json_write(weir_json_int((before ? weir_json_as_int(before) : 0) + step));
    weir_put("counts", record.key, record.value);
    weir_emit(record);
}

WEIR_EXPORT({.name = "split", .open = use_utf8, .process = split},
            {.name = "count", .open = read_config, .process = count});
