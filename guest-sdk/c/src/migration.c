// Brings what an earlier state version stored up to the present one, an entry at a time.

#include "host.h"

typedef struct {
    bool is_error;
    host_strings values;
    host_list kept;
} migrated;

EXPORT("migration", "migrate")
migrated *weir__migrate(const char *store, size_t store_size, uint32_t version,
                        const char *key_bytes, size_t key_size, const uint32_t *key_lengths,
                        size_t count, const char *value_bytes, size_t value_size,
                        const uint32_t *value_lengths, size_t value_count) {
    static migrated result;
    static weir__strings new_values;
    static weir__buffer kept;
    (void)key_size, (void)value_size;
    weir__begin_call();
    const char *name = weir__copy(&weir__call, (weir_bytes){store, store_size}).data;
    const weir_bytes *keys = weir__unpack_strings(key_bytes, key_lengths, count);
    const weir_bytes *values = weir__unpack_strings(value_bytes, value_lengths, value_count);
    kept.size = 0;
    for (size_t i = 0; i < count; i++) {
        weir_bytes value = weir__bound->migrate((weir_entry){name, keys[i], values[i]}, version);
        weir__push_string(&new_values, value);
        weir__append(&kept, &(bool){value.data != NULL}, sizeof(bool));
        weir__reset(&weir__scratch);
    }
    result.values = weir__take_strings(&new_values);
    result.kept = (host_list){kept.data, count};
    weir__end_call();
    return &result;
}
