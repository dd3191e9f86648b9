// A strict parser of JSON, as RFC 8259 defines it. What it makes does not point into the document.

#include "json.h"

typedef struct {
    weir__arena *arena;
    const char *next;
    const char *end;
    // Set by whatever returns false or NULL, which leaves `next` at the fault.
    const char *problem;
} parser;

static bool stop(parser *p, const char *problem) {
    p->problem = problem;
    return false;
}

// A NUL at the end, which matches nothing.
static char peek(const parser *p) {
    return p->next < p->end ? *p->next : '\0';
}

static bool accept(parser *p, char wanted) {
    if (peek(p) != wanted) return false;
    p->next++;
    return true;
}

static bool accept_word(parser *p, const char *word) {
    size_t size = strlen(word);
    if ((size_t)(p->end - p->next) < size || memcmp(p->next, word, size) != 0) return false;
    p->next += size;
    return true;
}

static void skip_space(parser *p) {
    while (peek(p) == ' ' || peek(p) == '\n' || peek(p) == '\t' || peek(p) == '\r') p->next++;
}

static bool accept_mark(parser *p, char wanted) {
    skip_space(p);
    return accept(p, wanted);
}

static bool skip_digits(parser *p) {
    const char *start = p->next;
    while (peek(p) >= '0' && peek(p) <= '9') p->next++;
    return p->next > start || stop(p, "expected a digit");
}

// False if it does not fit, as -0 does not.
static bool read_integer(weir_bytes digits, int64_t *value) {
    bool is_negative = digits.data[0] == '-';
    if (digits.size - is_negative > 19) return false;
    uint64_t magnitude = 0;
    for (size_t i = is_negative; i < digits.size; i++) {
        magnitude = 10 * magnitude + (uint64_t)(digits.data[i] - '0');
    }
    if (magnitude - is_negative > INT64_MAX) return false;
    *value = is_negative ? -(int64_t)(magnitude - 1) - 1 : (int64_t)magnitude;
    return true;
}

static bool parse_number(parser *p, weir_json *json) {
    const char *start = p->next;
    accept(p, '-');
    if (!accept(p, '0') && !skip_digits(p)) return false;
    const char *integer_end = p->next;
    if (accept(p, '.') && !skip_digits(p)) return false;
    if (accept(p, 'e') || accept(p, 'E')) {
        if (!accept(p, '+')) accept(p, '-');
        if (!skip_digits(p)) return false;
    }
    weir_bytes digits = {start, (size_t)(p->next - start)};
    if (p->next == integer_end && read_integer(digits, &json->integer)) {
        json->form = FORM_INT;
    } else {
        json->form = FORM_DIGITS;
        json->text = weir__copy(p->arena, digits);
    }
    return true;
}

static bool parse_hex(parser *p, uint32_t *unit) {
    *unit = 0;
    for (int i = 0; i < 4; i++, p->next++) {
        int c = peek(p), lower = c | 0x20;
        bool is_digit = c >= '0' && c <= '9', is_letter = lower >= 'a' && lower <= 'f';
        if (!is_digit && !is_letter) return stop(p, "expected a hex digit");
        *unit = *unit << 4 | (uint32_t)(is_digit ? c - '0' : lower - 'a' + 10);
    }
    return true;
}

// Reads what follows a backslash.
static bool parse_escape(parser *p, uint32_t *code) {
    if (!accept(p, 'u')) {
        const char *letters = ESCAPE_LETTERS "/", *characters = ESCAPED_CHARACTERS "/";
        const char *letter = memchr(letters, peek(p), strlen(letters));
        if (!letter) return stop(p, "invalid escape");
        *code = (uint32_t)characters[letter - letters];
        p->next++;
        return true;
    }
    if (!parse_hex(p, code)) return false;
    if (*code < 0xd800 || *code > 0xdfff) return true;
    uint32_t low;
    bool is_pair = *code < 0xdc00 && accept_word(p, "\\u") && parse_hex(p, &low) && low >= 0xdc00 &&
                   low <= 0xdfff;
    if (!is_pair) return stop(p, "unpaired surrogate");
    *code = 0x10000 + ((*code - 0xd800) << 10) + (low - 0xdc00);
    return true;
}

static char *encode(char *out, uint32_t code) {
    static const unsigned char leads[] = {0x00, 0xc0, 0xe0, 0xf0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *out++ = (char)(leads[more] | code >> 6 * more);
    while (more-- > 0) *out++ = (char)(0x80 | (code >> 6 * more & 0x3f));
    return out;
}

// Reads what follows an opening quote.
static bool parse_string(parser *p, weir_bytes *text) {
    size_t available = (size_t)(p->end - p->next), size = 0;
    while (size < available && p->next[size] != '"') size += p->next[size] == '\\' ? 2 : 1;
    if (size >= available) return stop(p, "unclosed string");
    size_t valid = weir__text_size((weir_bytes){p->next, size});
    if (valid < size) {
        p->next += valid;
        return stop(p, "invalid UTF-8");
    }

    // No escape is shorter than what it stands for.
    char *start = weir__allocate(p->arena, size + 1), *out = start;
    while (!accept(p, '"')) {
        uint32_t code;
        if ((unsigned char)*p->next < ' ') return stop(p, "control character in a string");
        if (!accept(p, '\\')) {
            *out++ = *p->next++;
        } else if (parse_escape(p, &code)) {
            out = encode(out, code);
        } else {
            return false;
        }
    }
    *out = '\0';
    *text = (weir_bytes){start, (size_t)(out - start)};
    return true;
}

static bool parse_name(parser *p, weir_bytes *name) {
    if (!accept_mark(p, '"')) return stop(p, "expected a name in quotes");
    return parse_string(p, name) && (accept_mark(p, ':') || stop(p, "expected `:`"));
}

static weir_json *parse_value(parser *p, int depth);

// Reads what follows an opening bracket or brace.
static bool parse_members(parser *p, weir_json *json, int depth) {
    bool is_object = json->form == FORM_OBJECT;
    char closing = is_object ? '}' : ']';
    if (depth == MAX_DEPTH) return stop(p, "nested too deeply");
    if (accept_mark(p, closing)) return true;
    do {
        weir_bytes name = WEIR_NULL;
        if (is_object && !parse_name(p, &name)) return false;
        weir_json *value = parse_value(p, depth + 1);
        if (!value) return false;
        weir__add_member(p->arena, json, name, value);
    } while (accept_mark(p, ','));
    return accept(p, closing) || stop(p, is_object ? "expected `,` or `}`" : "expected `,` or `]`");
}

static bool parse_word(parser *p, weir_json *json) {
    if (accept_word(p, "null")) return true;
    json->form = FORM_BOOL;
    json->truth = accept_word(p, "true");
    return json->truth || accept_word(p, "false") || stop(p, "expected a value");
}

static weir_json *parse_value(parser *p, int depth) {
    weir_json *json = weir__new_json(p->arena, FORM_NULL);
    skip_space(p);
    char first = peek(p);
    bool is_valid;
    if (accept(p, '"')) {
        json->form = FORM_STRING;
        is_valid = parse_string(p, &json->text);
    } else if (accept(p, '[') || accept(p, '{')) {
        json->form = first == '[' ? FORM_ARRAY : FORM_OBJECT;
        is_valid = parse_members(p, json, depth);
    } else if (first == '-' || (first >= '0' && first <= '9')) {
        is_valid = parse_number(p, json);
    } else {
        is_valid = parse_word(p, json);
    }
    return is_valid ? json : NULL;
}

static weir_json *parse_document(parser *p, weir_bytes document) {
    if (!document.data) return weir__new_json(p->arena, FORM_NULL);
    p->next = document.data;
    p->end = document.data + document.size;
    weir_json *json = parse_value(p, 0);
    if (!json) return NULL;
    skip_space(p);
    return p->next == p->end || stop(p, "trailing characters") ? json : NULL;
}

weir_json *weir__parse(weir_place at, weir__arena *arena, const char *what, weir_bytes document) {
    parser p = {.arena = arena};
    weir_json *json = parse_document(&p, document);
    if (json) return json;
    weir_fail(at, "%s is not JSON: %s at byte %td", what, p.problem, p.next - document.data);
}

weir_json *weir_json_parse(weir_place at, weir_bytes document) {
    return weir__parse(at, &weir__scratch, "the document", document);
}

weir_json *weir_json_try_parse(weir_bytes document) {
    return parse_document(&(parser){.arena = &weir__scratch}, document);
}
