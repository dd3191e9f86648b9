//! Guests that break the rules of the interface.

use serde_json::json;

use super::folder::{cause, column, having};
use super::handmade::{Guest, call, run};

/// An address past the end of any memory here.
const FAR: i32 = 0x7000_0000;

/// Each piece of code must fail its own record and no other, for the cause beside it.
fn check_contained(cases: &[(String, &str)]) {
    for (process, expected) in cases {
        let items = r#"(data (i32.const 1024) "\ff\fe")"#;
        let out = run(&Guest { items, process, ..Guest::default() }.build(), 1).ok().records();
        let (kept, letters) = (having(&out, "topic", "out"), having(&out, "topic", "failed"));
        assert_eq!(column(&kept, "/value"), json!(["before", "after"]), "{process}");
        assert_eq!(column(&letters, "/value"), json!(["!"]), "{process}");
        assert!(cause(&letters[0]).contains(expected), "{process} gave {}", letters[0]);
    }
}

#[test]
fn a_bad_emit_fails_its_record() {
    check_contained(&[
        // Size, then the lengths of key, value and headers, then output and cause.
        (call("emit-one", &[4, -1, 5, 0, 0, 0]), "lengths run past the bytes"),
        (call("emit-one", &[4, -1, 3, 0, 0, 0]), "bytes run past the lengths"),
        (call("emit-one", &[0, -2, -1, 0, 0, 0]), "a length is negative"),
        (call("emit-one", &[0, i32::MAX, i32::MAX, 2, 0, 0]), "over the limit"),
        (call("emit-one", &[3, -1, -1, 3, 0, 0]), "header"),
        (call("emit-one", &[0, -1, -1, 0, 1, 0]), "an output is not open"),
        (call("emit-one", &[0, -1, -1, 0, 0, 1]), "a cause is not an input"),
        (call("emit-one", &[0, -1, -1, 0, 0, -1]), "a cause is not an input"),
        // The address and count of bytes, lengths, timestamps, outputs and causes.
        (call("emit", &[0, 0, 0, 2, 0, 1, 0, 1, 0, 1]), "2 lengths do not fit 1 timestamps"),
        (call("emit", &[0, 0, 0, 3, 0, 1, 0, 0, 0, 1]), "one output and one cause"),
        (call("emit", &[FAR, 1, 0, 3, 0, 1, 0, 1, 0, 1]), "out of bounds"),
        (call("emit", &[0, 0, 0, -1, 0, 1, 0, 1, 0, 1]), "out of bounds"),
    ]);
}

#[test]
fn causes_must_be_in_order_and_among_the_inputs_handled() {
    let caused_by = |input| call("emit-one", &[0, -1, -1, 0, 0, input]);
    for process in [caused_by(1), caused_by(1) + &caused_by(0)] {
        // In a batch, `!` has an input after it. Alone, where it is blamed, it has none.
        let out = run(&Guest { process: &process, ..Guest::default() }.build(), 3).ok().records();
        assert_eq!(column(&having(&out, "topic", "out"), "/value"), json!(["before", "after"]));
        assert_eq!(column(&having(&out, "topic", "failed"), "/value"), json!(["!"]));
    }
}

#[test]
fn a_bad_result_fails_its_record() {
    let returning = |words| format!("(return {})", call("words", words));
    check_contained(&[
        (returning(&[0, 0, 0]), "handled 0 of 1"),
        (returning(&[0, 2, 0]), "handled 2 of 1"),
        (returning(&[7, 0, 0]), "discriminant"),
        (returning(&[1, FAR, 9]), "out of bounds"),
        (returning(&[1, 1024, 2]), "utf-8"),
        (format!("(return (i32.const {FAR}))"), "out of bounds"),
    ]);
}

#[test]
fn a_bad_call_fails_its_record() {
    let timer =
        "(call $set-timer (i32.const 0) (i32.const 0) (i32.const 0) (i32.const 0) (i64.const 1))";
    check_contained(&[
        (call("put", &[1, 0, 0, 1, 0, 1]), "store 1, which is not open"),
        (call("put", &[0, 1, 0, 1, 0, 1]), "input 1, which is not its to handle"),
        (call("put", &[0, 0, 0, 1, FAR, 1]), "out of bounds"),
        (format!("(drop {timer})"), "no handler for timers"),
        (call("log", &[9, 64, 3]), "discriminant"),
        ("(call $count (i32.const 0) (i32.const 1) (i64.const 1))".into(), "cannot name a metric"),
        (
            format!("(loop {} (br 0))", call("prefix", &[0, 0, 0, 0, 0, 0, 0, 9, 2048])),
            "time limit",
        ),
        ("(loop (drop (memory.grow (i32.const 1))) (br 0))".into(), "memory limit"),
        (format!("(drop (i32.load (i32.const {FAR})))"), "out of bounds"),
    ]);
}

#[test]
fn a_bad_call_for_many_keys_fails_its_record() {
    // The words are at 256: an input, a key's length and a value's length.
    let with_words =
        |words: &[i32], then: String| format!("(drop {}) {then}", call("words", words));
    // The store, then the address and count of inputs, keys' bytes and lengths, and values' bytes and lengths.
    let write =
        |store, inputs| call("write-many", &[store, 256, inputs, 0, 1, 260, 1, 0, 1, 264, 1]);
    let get = |input| call("get-many", &[0, input, 0, 1, 260, 1, 2048]);
    check_contained(&[
        (with_words(&[0, 1, 1], write(1, 1)), "store 1, which is not open"),
        (with_words(&[1, 1, 1], write(0, 1)), "input 1, which is not its to handle"),
        (with_words(&[0, 1, 1], write(0, 2)), "gave 1 of 2 keys"),
        (with_words(&[0, 2, 1], write(0, 1)), "keys do not fit their bytes"),
        (with_words(&[0, 1, -1], write(0, 1)), "values do not fit their bytes"),
        (with_words(&[0, 1, -2], write(0, 1)), "below -1"),
        (with_words(&[0, -1, 0], get(0)), "over the limit"),
        (with_words(&[0, 1, 0], get(1)), "input 1, which is not its to handle"),
    ]);
}

#[test]
fn a_component_that_cannot_start_is_refused() {
    let with_items = |items: &str| Guest { items, ..Guest::default() }.build();
    let opening = |open: &str| Guest { open, ..Guest::default() }.build();
    let text = |wat: &str| wat::parse_str(wat).unwrap();
    let unknown = r#"(import "env" "launch" (func))"#;
    let cases: [(_, &[&str]); _] = [
        (with_items("(func $spin (loop (br 0))) (start $spin)"), &["guest.wasm", "time limit"]),
        (with_items(&"(memory 1)".repeat(50)), &["guest.wasm", "memory count"]),
        (with_items(&"(memory 100)".repeat(3)), &["guest.wasm", "memory limit of 16"]),
        (with_items("(table 100000000 funcref)"), &["guest.wasm", "memory limit"]),
        (opening("(loop (br 0))"), &["step `a` cannot start", "time limit"]),
        (
            opening(&call("put", &[0, 0, 0, 1, 0, 1])),
            &["step `a` cannot start", "not its to handle"],
        ),
        (Guest { imports: unknown, ..Guest::default() }.build(), &["guest.wasm", "env"]),
        (text("(component)"), &["guest.wasm", "not a Weir component", "Weir SDK"]),
        (text("(module)"), &["guest.wasm", "Weir SDK"]),
        (
            text(r#"(component (import "acme:rocket/launch" (instance (export "go" (func)))))"#),
            &["guest.wasm needs more than Weir offers", "acme:rocket/launch"],
        ),
        (b"\0asm\x0d\0\x01\0cut short".to_vec(), &["guest.wasm", "not a valid component"]),
    ];
    for (wasm, phrases) in cases {
        assert_eq!(run(&wasm, 1).says(2, phrases).stdout, "");
    }
}
