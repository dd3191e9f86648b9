;; A processor with no SDK to keep it honest. It takes one keyless record a call, forwards it,
;; and then runs the code under test if the record is `!`.
(module
  (import "weir:guest/emit@1.1.0" "emit" (func $emit (param i32 i32 i32 i32 i32 i32 i32 i32 i32 i32)))
  (import "weir:guest/state@1.1.0" "put" (func $put (param i32 i32 i32 i32 i32 i32)))
  (import "weir:guest/state@1.1.0" "get-many" (func $get-many (param i32 i32 i32 i32 i32 i32 i32)))
  (import "weir:guest/state@1.1.0" "write-many"
    (func $write-many (param i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32)))
  (import "weir:guest/state@1.1.0" "prefix" (func $prefix (param i32 i32 i32 i32 i32 i32 i32 i32 i32)))
  (import "weir:guest/timers@1.1.0" "set" (func $set-timer (param i32 i32 i32 i32 i64) (result i32)))
  (import "weir:guest/log@1.1.0" "log" (func $log (param i32 i32 i32)))
  (import "weir:guest/metrics@1.1.0" "count" (func $count (param i32 i32 i64)))
  ;; IMPORTS
  (memory (export "memory") 1)
  ;; ITEMS

  ;; Below 64 all is zero. From 1024 to 4096 is for the code under test.
  (data (i32.const 64) "run")
  (data (i32.const 80) "processor")
  (global $heap (mut i32) (i32.const 4096))

  (func (export "cabi_realloc") (param i32 i32 i32) (param $size i32) (result i32)
    (local $at i32)
    (local.set $at (global.get $heap))
    (global.set $heap
      (i32.and (i32.add (i32.add (local.get $at) (local.get $size)) (i32.const 15)) (i32.const -16)))
    (drop (memory.grow
      (i32.sub (i32.add (i32.shr_u (global.get $heap) (i32.const 16)) (i32.const 1)) (memory.size))))
    (local.get $at))

  ;; Lays out three words, and returns where.
  (func $words (param $a i32) (param $b i32) (param $c i32) (result i32)
    (i32.store (i32.const 256) (local.get $a))
    (i32.store (i32.const 260) (local.get $b))
    (i32.store (i32.const 264) (local.get $c))
    (i32.const 256))

  ;; Emits one record, with the first `size` bytes of memory for its key, value and headers.
  (func $emit-one
    (param $size i32) (param $key i32) (param $value i32) (param $headers i32)
    (param $output i32) (param $cause i32)
    (i32.store (i32.const 272) (local.get $output))
    (i32.store (i32.const 276) (local.get $cause))
    (call $emit
      (i32.const 0) (local.get $size)
      (call $words (local.get $key) (local.get $value) (local.get $headers)) (i32.const 3)
      (i32.const 0) (i32.const 1)
      (i32.const 272) (i32.const 1)
      (i32.const 276) (i32.const 1)))

  ;; One function: `run`, a `processor` with no features.
  (data (i32.const 128) "\40\00\00\00\03\00\00\00\50\00\00\00\09\00\00\00")
  (func (export "weir:guest/catalog@1.1.0#functions") (result i32)
    (call $words (i32.const 128) (i32.const 1) (i32.const 0)))

  (func (export "weir:guest/processor@1.1.0#open") (param i32 i32) (result i32)
    ;; OPEN
    (i32.const 0))

  (func (export "weir:guest/processor@1.1.0#process")
    (param $bytes i32) (param i32) (param $lengths i32) (param i32 i32 i32 i32 i32 i32 i32)
    (result i32)
    (call $emit
      (local.get $bytes) (i32.load offset=4 (local.get $lengths)) (local.get $lengths) (i32.const 3)
      (i32.const 0) (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 0) (i32.const 1))
    (if (i32.eq (i32.load8_u (local.get $bytes)) (i32.const 0x21))
      (then
        ;; PROCESS
      ))
    (call $words (i32.const 0) (i32.const 1) (i32.const 0)))

  (func (export "weir:guest/processor@1.1.0#fire")
    (param i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32) (result i32)
    unreachable))
