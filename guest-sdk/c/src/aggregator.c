// Does the host's list of operations on an aggregator's accumulators.
//
// An accumulator is parsed when an operation first needs it, and stays parsed for those that
// follow. So the scratch arena cannot be reset after each. When garbage has built up there, the
// accumulators are written out, and then it can.

#include "host.h"

#include <stdlib.h>

enum { ADD, RETRACT, MERGE, FINISH };
enum { GARBAGE_BYTES = 1 << 20 };

typedef struct {
    // Empty if it has had no value, which no JSON is.
    weir_bytes stored;
    // What `stored` points to, once a change has been written out.
    weir__buffer rewritten;
    weir_json *parsed;
    bool is_changed;
} slot;

typedef struct {
    bool is_error;
    host_strings accumulators;
    host_strings results;
} folded;

static weir__strings accumulators, results;

// How much of the scratch arena went on parsing accumulators.
static size_t parsed_bytes;

static weir_json *load(slot *slot) {
    if (slot->parsed) return slot->parsed;
    size_t before = weir__scratch.used;
    slot->parsed = slot->stored.size == 0
                       ? weir__returned(weir__bound->start(), "start")
                       : weir__parse(NULL, &weir__scratch, "the stored accumulator", slot->stored);
    parsed_bytes += weir__scratch.used - before;
    return slot->parsed;
}

// Leaves the slot empty.
static weir_json *take(slot *from) {
    weir_json *accumulator = load(from);
    *from = (slot){.rewritten = from->rewritten};
    return accumulator;
}

static void write_out(slot *slots, size_t count) {
    for (slot *slot = slots; slot < slots + count; slot++) {
        if (slot->is_changed) {
            slot->rewritten.size = 0;
            weir__write(NULL, &slot->rewritten, slot->parsed);
            slot->stored = weir__contents(&slot->rewritten);
        }
        slot->parsed = NULL;
        slot->is_changed = false;
    }
    weir__reset(&weir__scratch);
    parsed_bytes = 0;
}

static void operate(uint8_t operation, slot *target, uint32_t operand, slot *slots,
                    const weir_bytes *values) {
    const weir_function *f = weir__bound;
    weir_json *accumulator = load(target);
    if (operation == FINISH) {
        weir__push_json(&results, weir__returned(f->finish(accumulator), "finish"));
        return;
    }
    if (operation == MERGE) {
        target->parsed = weir__returned(f->merge(accumulator, take(&slots[operand])), "merge");
    } else {
        weir_json *value = weir__parse(NULL, &weir__scratch, "the argument", values[operand]);
        target->parsed = operation == ADD
                             ? weir__returned(f->add(accumulator, value), "add")
                             : weir__returned(f->retract(accumulator, value), "retract");
    }
    target->is_changed = true;
}

EXPORT("aggregator", "fold")
folded *weir__fold(const char *bytes, size_t size, const uint32_t *lengths, size_t count,
                   const char *value_bytes, size_t value_size, const uint32_t *value_lengths,
                   size_t value_count, const uint8_t *operations, size_t operation_count,
                   const uint32_t *targets, size_t target_count, const uint32_t *operands,
                   size_t operand_count) {
    static folded result;
    (void)size, (void)value_size, (void)target_count, (void)operand_count;
    weir__begin_call();
    const weir_bytes *stored = weir__unpack_strings(bytes, lengths, count);
    const weir_bytes *values = weir__unpack_strings(value_bytes, value_lengths, value_count);
    slot *slots = weir__allocate(&weir__call, count * sizeof *slots);
    for (size_t i = 0; i < count; i++) slots[i] = (slot){.stored = stored[i]};

    for (size_t i = 0; i < operation_count; i++) {
        operate(operations[i], &slots[targets[i]], operands[i], slots, values);
        // Large accumulators are allowed more, or they would be parsed again for every value.
        if (weir__scratch.used > GARBAGE_BYTES + 2 * parsed_bytes) write_out(slots, count);
    }
    write_out(slots, count);
    for (size_t i = 0; i < count; i++) {
        weir__push_string(&accumulators, slots[i].stored);
        free(slots[i].rewritten.data);
    }
    result.accumulators = weir__take_strings(&accumulators);
    result.results = weir__take_strings(&results);
    weir__end_call();
    return &result;
}
