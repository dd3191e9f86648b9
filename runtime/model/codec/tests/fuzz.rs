//! Mutates good records of each encoding, and decodes them. `make fuzz` does so for half an hour of CPU time each.
//!
//! A record that decodes is kept for further mutation, so inputs drift far from the first ones. No record may panic,
//! take long, or decode to what is not JSON or is over the limit.

use std::time::Duration;

use rand::RngExt as _;
use rand::seq::IndexedRandom as _;
use rustix::time::{ClockId, clock_gettime};

use super::*;
use crate::value::{Encoded, row};

/// How many mutated records a short run tries of each first record's topic.
const SHORT_RUN: usize = 40;

const SLOWEST: Duration = Duration::from_secs(5);
const MAX_KEPT: usize = 200;

const SPARES: &[u8] = b"\x00\x01\x02\x0a\x0b\x0d\x7f\x80\xfe\xff\"\\,:[]{}-.0e9";

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

/// Topics of one encoding, each with some good values.
fn targets(encoding: Encoding, seed: u64) -> Vec<(TopicCoding, Vec<Vec<u8>>)> {
    if encoding == Encoding::Debezium {
        let columns = "STRUCT<ID INT, BALANCE DECIMAL(12, 2), BORN DATE, SEEN TIMESTAMP, UPDATED TIMESTAMP(6), NOTES VARCHAR>";
        let Ok(Type::Struct(columns)) = columns.parse() else { unreachable!() };
        let recordings = [
            include_str!("../../../../tests/recordings/debezium/with-schema.jsonl"),
            include_str!("../../../../tests/recordings/debezium/without-schema.jsonl"),
            r#"{"value":{"op":"c","after":"{\"id\":{\"$numberLong\":\"7\"},\"seen\":{\"$date\":5}}"}}"#,
        ];
        let events = |lines: &str| {
            lines
                .lines()
                .map(|line| crate::json::members(line).unwrap().get("value").unwrap().into())
                .collect()
        };
        let value = Coding { columns: Some(columns), ..encoding.into() };
        return recordings
            .map(|lines| {
                (
                    TopicCoding { value: value.clone(), ..TopicCoding::new("t", encoding) },
                    events(lines),
                )
            })
            .into();
    }
    let tables = random_tables(seed).filter(|(coding, _)| {
        encoding.schema_kind().is_none() || coding.value.encoding == encoding
    });
    let targets = tables.take(50).map(|(mut coding, rows)| {
        coding.uses_registry = false;
        if encoding.schema_kind().is_none() {
            coding.value = Coding { columns: coding.value.columns, ..encoding.into() };
        }
        let values =
            rows.iter().map(|row| ValueSerde::new().write(&coding, row).unwrap()).collect();
        (coding, values)
    });
    targets.collect()
}

/// Returns how many records decoded, and how many were refused.
fn fuzz(encoding: Encoding, seed: u64, tries: usize) -> [usize; 2] {
    let random = &mut StdRng::seed_from_u64(seed);
    let mut counts = [0; 2];
    for (mut coding, mut kept) in targets(encoding, seed) {
        if random.random() {
            coding.value.columns = None;
        }
        let codec = TopicCodec::open(&coding, false, &SchemaRegistry::default().scratch()).unwrap();
        let [buffers, encoded] = &mut <[CodecBuffers; 2]>::default();
        buffers.keeps_original = true;
        for _ in 0..tries {
            let (parent, spare) = (kept.choose(random).unwrap(), [random.random()]);
            let spares = if random.random() { SPARES } else { &spare };
            let bytes = samples::damage(random, parent, spares);
            let began = cpu_time();
            let decoded = codec.decode(
                Record { value: Some(&bytes), ..Record::default() },
                buffers,
                &mut |_| unreachable!(),
            );
            if let Ok((record @ Record { value: Some(value), .. }, _)) = decoded
                && row::is_row(value)
            {
                serde_json::from_slice::<serde::de::IgnoredAny>(as_json(value, &mut Vec::new()))
                    .unwrap();
                // What a damaged row gives may be refused, but must not panic either.
                let damaged = samples::damage(random, value, spares);
                let _ = Encoded::new(&damaged).and_then(Encoded::plain);
                let _ = codec.encode(
                    Record { value: Some(&damaged), ..record },
                    Format::Json,
                    encoded,
                    &mut |_| unreachable!(),
                );
            }
            assert!(cpu_time() - began < SLOWEST, "{encoding}, seed {seed}: {bytes:?}");
            counts[usize::from(decoded.is_err())] += 1;
            if decoded.is_ok() {
                kept.push(bytes);
                if kept.len() > MAX_KEPT {
                    kept.swap_remove(random.random_range(0..MAX_KEPT));
                }
            }
        }
    }
    counts
}

const ENCODINGS: [Encoding; 5] =
    [Encoding::Avro, Encoding::Protobuf, Encoding::Json, Encoding::Csv, Encoding::Debezium];

#[test]
fn damaged_records_are_refused_or_give_valid_json() {
    for encoding in ENCODINGS {
        let [decoded, refused] = fuzz(encoding, 1, SHORT_RUN);
        assert!(decoded > 0 && refused > 0, "{encoding}: {decoded} decoded, {refused} refused");
    }
}

#[test]
#[ignore = "takes hours; `make fuzz` runs it"]
fn nor_do_they_panic_or_hang_in_a_long_run() {
    let seconds = std::env::var("WEIR_SECONDS").map_or(1800, |text| text.parse().unwrap());
    let run = move |encoding| {
        let mut records = 0;
        while cpu_time().as_secs() < seconds {
            let seed = rand::random();
            let counts = std::panic::catch_unwind(|| fuzz(encoding, seed, 2000));
            let counts =
                counts.unwrap_or_else(|_| panic!("{encoding} failed with the seed {seed}"));
            records += counts.iter().sum::<usize>();
        }
        println!("{encoding}: {records} records");
    };
    std::thread::scope(|scope| {
        for encoding in ENCODINGS {
            scope.spawn(move || run(encoding));
        }
    });
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    println!("{}", status.lines().find(|line| line.starts_with("VmHWM")).unwrap_or_default());
}
