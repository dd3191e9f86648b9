//! Any Avro or Protobuf value is the same to the byte after a copy, and after a repartition and a table. The
//! schemas and the bytes are made here, with none of Weir's code.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom as _;
use rand::{RngExt as _, SeedableRng as _};
use serde_json::{Value, json};

use super::values::{bytes_of, run_on_bytes};
use crate::local::folder::Folder;

const SEEDS: u64 = 6;
const RECORDS: usize = 60;
const TEXTS: [&str; 6] =
    ["", "a", "Zoë 山田", "12E3", "null", "6F9619FF-8B86-D011-B42D-00C04FC964FF"];

fn varint(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn zigzag(number: i64, out: &mut Vec<u8>) {
    varint(((number << 1) ^ (number >> 63)) as u64, out);
}

/// A number of any size that fits in so many bits.
fn integer(random: &mut StdRng, bits: u32) -> i64 {
    random.random::<i64>() >> random.random_range(64 - bits..64)
}

fn float(random: &mut StdRng) -> f64 {
    let any = f64::from_bits(random.random::<u64>() & !(1 << 62));
    *[any, 0.1, 2.0, -0.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1e30].choose(random).unwrap()
}

fn bytes(random: &mut StdRng, length: usize) -> Vec<u8> {
    (0..length).map(|_| random.random()).collect()
}

/// Two's complement in as few bytes as hold it, as Java writes a decimal.
fn unscaled(random: &mut StdRng, most_bytes: usize) -> Vec<u8> {
    let length = random.random_range(0..most_bytes);
    [vec![*[0x01, 0x7f, 0x80, 0xfe].choose(random).unwrap()], bytes(random, length)].concat()
}

fn avro_type(random: &mut StdRng, depth: usize) -> Value {
    let logical = |beneath, name| json!({"type": beneath, "logicalType": name});
    let name = format!("T{}", random.random::<u32>());
    match random.random_range(0..if depth == 0 { 9 } else { 14 }) {
        0..3 => {
            json!(["boolean", "int", "long", "float", "double", "string", "bytes"].choose(random))
        }
        3 => json!({"type": "enum", "name": name, "symbols": ["a", "B"]}),
        4 => json!({"type": "fixed", "name": name, "size": 3}),
        5 => {
            json!({"type": "bytes", "logicalType": "decimal", "precision": 100, "scale": random.random_range(0..100)})
        }
        6 => [logical("int", "date"), logical("int", "time-millis"), logical("string", "uuid")]
            .choose(random)
            .unwrap()
            .clone(),
        7 | 8 => {
            let names = [
                "time-micros",
                "timestamp-millis",
                "timestamp-micros",
                "timestamp-nanos",
                "local-timestamp-micros",
            ];
            logical("long", names.choose(random).unwrap())
        }
        9 => json!({"type": "array", "items": avro_type(random, depth - 1)}),
        10 => json!({"type": "map", "values": avro_type(random, depth - 1)}),
        11 => avro_record(random, &name, 3, depth - 1),
        12 => json!(["null", "int", "long", "float", "double", "string", "bytes"]),
        _ => {
            let record = avro_record(random, &name, 1, 0);
            let mut twin = json!({"type": "record", "name": format!("{name}x"), "fields": []});
            if record["fields"][0]["type"].get("name").is_none() {
                twin["fields"] = record["fields"].clone();
            }
            json!([record, "null", twin, {"type": "map", "values": "string"}])
        }
    }
}

fn avro_record(random: &mut StdRng, name: &str, count: usize, depth: usize) -> Value {
    let fields = (0..count)
        .map(|index| json!({"name": format!("f{index}"), "type": avro_type(random, depth)}));
    json!({"type": "record", "name": name, "fields": Value::from_iter(fields)})
}

fn avro_value(random: &mut StdRng, schema: &Value, out: &mut Vec<u8>) {
    let sized = |bytes: &[u8], out: &mut Vec<u8>| {
        zigzag(bytes.len() as i64, out);
        out.extend(bytes);
    };
    if let Some(branches) = schema.as_array() {
        let index = random.random_range(0..branches.len());
        zigzag(index as i64, out);
        return avro_value(random, &branches[index], out);
    }
    let count = random.random_range(0..4);
    match schema.as_str().or(schema["type"].as_str()).unwrap() {
        "boolean" => out.push(random.random::<bool>().into()),
        "int" => zigzag(integer(random, 32), out),
        "long" => zigzag(integer(random, 64), out),
        "float" => out.extend((float(random) as f32).to_le_bytes()),
        "double" => out.extend(float(random).to_le_bytes()),
        "string" => sized(TEXTS.choose(random).unwrap().as_bytes(), out),
        "bytes" if schema.is_object() => sized(&unscaled(random, 40), out),
        "bytes" => sized(&bytes(random, count), out),
        "fixed" => out.extend(bytes(random, 3)),
        "enum" => zigzag(count as i64 % 2, out),
        "record" => schema["fields"]
            .as_array()
            .unwrap()
            .iter()
            .for_each(|field| avro_value(random, &field["type"], out)),
        kind @ ("array" | "map") => {
            if count > 0 {
                zigzag(count as i64, out);
            }
            for key in TEXTS.iter().take(count).rev() {
                if kind == "map" {
                    sized(key.as_bytes(), out);
                }
                avro_value(random, &schema[if kind == "map" { "values" } else { "items" }], out);
            }
            out.push(0);
        }
        _ => {}
    }
}

const PROTOBUF_TYPES: [&str; 19] = [
    "bool",
    "int32",
    "int64",
    "uint32",
    "uint64",
    "sint32",
    "sint64",
    "fixed32",
    "sfixed32",
    "fixed64",
    "sfixed64",
    "float",
    "double",
    "string",
    "bytes",
    "E",
    "M",
    "google.protobuf.Timestamp",
    "google.protobuf.Int64Value",
];

/// Each field of the message `M`, as its label and its type. Its number is its position, from 1.
type Fields = Vec<(&'static str, &'static str)>;

fn protobuf_file(fields: &Fields) -> String {
    let lines = fields.iter().zip(1..).map(|(&(label, kind), number)| match label {
        "map" => format!("map<string, {kind}> f{number} = {number};"),
        _ => format!("{label} {kind} f{number} = {number};"),
    });
    format!(
        "syntax = 'proto3'; import 'google/protobuf/timestamp.proto'; import 'google/protobuf/wrappers.proto';
        message M {{ {} }} enum E {{ A = 0; B = 1; }}",
        String::from_iter(lines)
    )
}

/// A value's wire type and its bytes.
fn protobuf_value(
    random: &mut StdRng,
    kind: &str,
    fields: &Fields,
    depth: usize,
) -> (u64, Vec<u8>) {
    let number = |number: u64| {
        let mut out = Vec::new();
        varint(number, &mut out);
        (0, out)
    };
    let sized = |bytes: Vec<u8>| (2, [number(bytes.len() as u64).1, bytes].concat());
    match kind {
        "bool" => number(random.random_range(0..2)),
        "E" => number(random.random_range(0..4)),
        "int32" => number(integer(random, 32) as u64),
        "uint32" | "sint32" => number((integer(random, 32) as u32).into()),
        "int64" | "uint64" | "sint64" => number(integer(random, 64) as u64),
        "fixed32" | "sfixed32" => (5, bytes(random, 4)),
        "fixed64" | "sfixed64" => (1, bytes(random, 8)),
        "float" => (5, (float(random) as f32).to_le_bytes().into()),
        "double" => (1, float(random).to_le_bytes().into()),
        "string" => sized(TEXTS.choose(random).unwrap().as_bytes().into()),
        "bytes" => sized(bytes(random, 2)),
        "M" => {
            sized(if depth == 0 { Vec::new() } else { protobuf_message(random, fields, depth - 1) })
        }
        "google.protobuf.Int64Value" => {
            sized(if random.random() { Vec::new() } else { vec![8, 7] })
        }
        _ => {
            let (seconds, nanos) = (integer(random, 48) | 1, random.random_range(1..1_000_000_000));
            sized([vec![8], number(seconds as u64).1, vec![16], number(nanos).1].concat())
        }
    }
}

fn protobuf_message(random: &mut StdRng, fields: &Fields, depth: usize) -> Vec<u8> {
    let mut out = Vec::new();
    for (&(label, kind), number) in fields.iter().zip(1..) {
        let count = random.random_range(0..if matches!(label, "map" | "repeated") { 3 } else { 2 });
        let values =
            Vec::from_iter((0..count).map(|_| protobuf_value(random, kind, fields, depth)));
        let mut write = |wire_type: u64, is_sized: bool, bytes: &[u8]| {
            varint(number << 3 | wire_type, &mut out);
            if is_sized {
                varint(bytes.len() as u64, &mut out);
            }
            out.extend(bytes);
        };
        let is_message = kind == "M" || kind.contains('.');
        match (label, &values[..]) {
            ("repeated", [(0 | 1 | 5, _), ..]) => {
                write(2, true, &Vec::from_iter(values.into_iter().flat_map(|it| it.1)))
            }
            ("map", _) => {
                for (key, (wire_type, value)) in (*b"ba").into_iter().zip(values) {
                    write(2, true, &[&[10, 1, key, 16 | wire_type as u8], &value[..]].concat());
                }
            }
            ("", [(_, zero)]) if !is_message && zero.iter().all(|&byte| byte == 0) => {}
            _ => values.iter().for_each(|(wire_type, value)| write(*wire_type, false, value)),
        }
    }
    out
}

fn assert_survives(format: &str, file: &str, schema: &str, values: &[Vec<u8>]) {
    let folder = Folder::new();
    let coding = format!("format = '{format}', registry = false, schema = '{file}'");
    folder.write(file, schema);
    let manifest = format!(
        "name = 'a'
        source.in = {{ topic = 'in', {coding} }}
        sink.copy = {{ from = 'in', topic = 'copy', {coding} }}
        step.moved = {{ from = 'in', key = \"ROWKEY || '!'\", as = 'table' }}
        sink.stored = {{ from = 'moved', topic = 'stored', {coding} }}"
    );
    folder.write("app.toml", manifest);
    run_on_bytes(&folder, ".", values);
    for topic in ["copy", "stored"] {
        let written = bytes_of(&folder, topic);
        assert_eq!(written.len(), values.len());
        for (written, value) in written.iter().zip(values) {
            assert!(written == value, "{topic} has\n{written:?} for\n{value:?} of {schema}");
        }
    }
}

#[test]
fn any_avro_value_survives() {
    for seed in 0..SEEDS {
        let random = &mut StdRng::seed_from_u64(seed);
        let schema = avro_record(random, "R", 30, 3);
        let values = Vec::from_iter((0..RECORDS).map(|_| {
            let mut out = Vec::new();
            avro_value(random, &schema, &mut out);
            out
        }));
        assert_survives("avro", "r.avsc", &schema.to_string(), &values);
    }
}

#[test]
fn any_protobuf_value_survives() {
    for seed in 0..SEEDS {
        let random = &mut StdRng::seed_from_u64(seed);
        let labels = ["", "optional", "repeated", "map"];
        let fields =
            Vec::from_iter((0..30).map(|_| {
                (*labels.choose(random).unwrap(), *PROTOBUF_TYPES.choose(random).unwrap())
            }));
        let values = Vec::from_iter((0..RECORDS).map(|_| protobuf_message(random, &fields, 2)));
        assert_survives("protobuf", "m.proto", &protobuf_file(&fields), &values);
    }
}

#[test]
fn a_filter_copies_protobuf_with_the_fields_that_its_schema_lacks() {
    let folder = Folder::new();
    folder.write("m.proto", "syntax = \"proto3\"; message M { int32 a = 1; int32 b = 2; }");
    let coding = "format = 'protobuf', schema = 'm.proto', registry = false";
    folder.write(
        "app.toml",
        format!(
            "name = 'app'
             source.in = {{ topic = 'in', {coding} }}
             step.kept = {{ from = 'in', filter = 'a = 1' }}
             step.changed = {{ from = 'kept', select = {{ a = 'a', b = 'b + 1' }} }}
             sink.copy = {{ from = 'kept', topic = 'copy', {coding} }}
             sink.other = {{ from = 'changed', topic = 'other', {coding} }}"
        ),
    );
    let values = [b"\x10\x02\x08\x01\x18\x03".to_vec(), b"\x08\x02".to_vec()];
    run_on_bytes(&folder, ".", &values);
    assert_eq!(bytes_of(&folder, "copy"), values[..1]);
    assert_eq!(bytes_of(&folder, "other"), [b"\x08\x01\x10\x03"]);
}
