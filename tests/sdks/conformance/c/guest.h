// The functions that app.c exports.

#ifndef GUEST_H
#define GUEST_H

#include <weir.h>

// records.c
void describe(weir_record record);
void reshape(weir_record record);
weir_json *pair(weir_json *first, weir_json *second);
void emit_value(weir_record record, weir_bytes value);
void emit_json(weir_record record, const weir_json *value);

// commands.c
void obey(weir_record record);
void ring(weir_record timer, weir_timer_kind kind);

// functions.c
void count(weir_record record);
void count_v2(weir_record record);
weir_bytes to_v2(weir_entry entry, uint32_t version);
weir_json *concat_start(void);
weir_json *concat_add(weir_json *text, weir_json *word);
weir_json *concat_retract(weir_json *text, weir_json *word);
weir_json *concat_merge(weir_json *text, weir_json *later);
weir_json *dot_start(void);
weir_json *dot_add(weir_json *sum, weir_json *factors);
weir_json *same(weir_json *value);
weir_json *greet(weir_json *arguments);

#endif
