#include <weir.h>

// Adds a purchase to its user's total, and emits that.
static void total(weir_record record) {
    if (!record.key.data) weir_fail("the purchase has no user");
    weir_json *purchase = weir_json_parse(record.value);
    int64_t sum = weir_json_as_int(weir_json_field(purchase, "amount"));
    weir_json *before = weir_get_json("totals", record.key);
    if (before) sum += weir_json_as_int(before);
    weir_put_json("totals", record.key, weir_json_int(sum));

    weir_json *spending = weir_json_object();
    weir_json_set(spending, "total", weir_json_int(sum));
    record.value = weir_json_write(spending);
    weir_emit(record);
}

WEIR_EXPORT({.name = "total", .process = total});
