//! Schemas as other tools write them.

use super::*;

/// Reads bytes by a schema, with no registry.
fn read(kind: SchemaKind, text: &str, bytes: &[u8]) -> String {
    let coding = TopicCoding { uses_registry: false, ..coding(&schema(kind, text).unwrap()) };
    ValueSerde::new().read(&coding, bytes).unwrap()
}

fn sql_type(kind: SchemaKind, text: &str) -> String {
    schema(kind, text).unwrap().sql_type(None).unwrap().to_string()
}

#[test]
fn protobuf_options_need_no_import_and_googles_types_are_built_in() {
    let text = r#"syntax = "proto3"; import "google/type/money.proto"; import "google/type/datetime.proto";
        option (my.file) = true;
        message M {
            int32 small = 1 [(confluent.field_meta) = { params: [{ key: "connect.type", value: "int16" }] }];
            google.type.Money total = 2;
        }"#;
    let expected = r#"{"small":3,"total":{"currency_code":"","units":9,"nanos":0}}"#;
    assert_eq!(read(SchemaKind::Protobuf, text, &[8, 3, 18, 2, 16, 9]), expected);
}

#[test]
fn an_editions_features_decide_what_an_unset_field_is() {
    let text = r#"edition = "2023"; // edition = "1"
        message M {
            reserved old;
            int32 a = 1;
            int32 b = 2 [features.field_presence = IMPLICIT];
            string c = 3 [default = "x"];
            repeated int32 d = 4 [features.repeated_field_encoding = EXPANDED];
        }"#;
    assert_eq!(read(SchemaKind::Protobuf, text, &[]), r#"{"a":null,"b":0,"c":"x","d":[]}"#);
    let coding = TopicCoding {
        uses_registry: false,
        ..coding(&schema(SchemaKind::Protobuf, text).unwrap())
    };
    assert_eq!(
        ValueSerde::new().write(&coding, r#"{"a":0,"b":0,"d":[1,2]}"#).unwrap(),
        [8, 0, 32, 1, 32, 2]
    );
}

#[test]
fn proto2s_defaults_and_groups_are_read_and_a_copy_leaves_a_default_unset() {
    let text = "message M { optional int32 a = 1 [default = 5]; optional group G = 2 { optional bool b = 3; } }";
    let bytes = [19, 24, 1, 20];
    assert_eq!(read(SchemaKind::Protobuf, text, &bytes), r#"{"a":5,"g":{"b":true}}"#);

    let coding = TopicCoding {
        uses_registry: false,
        ..coding(&schema(SchemaKind::Protobuf, text).unwrap())
    };
    let codec = TopicCodec::open(&coding, true, &SchemaRegistry::default()).unwrap();
    let [there, back] = &mut <[CodecBuffers; 2]>::default();
    let record = Record { value: Some(&bytes), ..Record::default() };
    let (row, _) = codec.decode(record, there, &mut |_| unreachable!()).unwrap();
    assert_eq!(codec.encode(row, Format::Json, back, &mut |_| unreachable!()).unwrap(), record);
}

#[test]
fn the_last_field_of_a_oneof_counts_and_a_message_in_pieces_is_merged() {
    let text = "syntax = 'proto3'; message M { oneof it { int32 a = 1; N n = 2; } } message N { int32 x = 1; int32 y = 2; }";
    assert_eq!(
        read(SchemaKind::Protobuf, text, &[8, 1, 18, 2, 8, 2, 18, 2, 16, 3]),
        r#"{"a":null,"n":{"x":2,"y":3}}"#
    );
    assert_eq!(read(SchemaKind::Protobuf, text, &[18, 2, 8, 2, 8, 1]), r#"{"a":1,"n":null}"#);
}

#[test]
fn a_proto_file_may_list_its_references() {
    let mut read = |path: &str| match path {
        "order.proto" => {
            Ok("import \"money.proto\"; message Order { optional Money total = 1; }".into())
        }
        "lib/money.proto" => Ok("message Money { optional int64 cents = 1; }".into()),
        _ => anyhow::bail!("no such file"),
    };
    let order = SchemaText::read(
        SchemaKind::Protobuf,
        "order.proto",
        &["lib/money.proto".into()],
        &mut read,
    )
    .unwrap();
    assert_eq!(
        order.compile().unwrap().sql_type(None).unwrap().to_string(),
        "STRUCT<TOTAL STRUCT<CENTS BIGINT>>"
    );
}

#[test]
fn a_type_that_holds_itself_is_any_there() {
    let expected = "STRUCT<N INTEGER, MORE ARRAY<ANY>>";
    assert_eq!(
        sql_type(
            SchemaKind::Protobuf,
            "syntax = 'proto3'; message M { int32 n = 1; repeated M more = 2; }"
        ),
        expected
    );
    let avro = r#"{"type": "record", "name": "M", "fields": [
        {"name": "n", "type": "int"}, {"name": "more", "type": {"type": "array", "items": ["null", "M"]}}]}"#;
    assert_eq!(sql_type(SchemaKind::Avro, avro), expected);
    let json = r##"{"type": "object", "properties": {
        "n": {"type": "integer", "connect.type": "int32"}, "more": {"type": "array", "items": {"$ref": "#"}}}}"##;
    assert_eq!(sql_type(SchemaKind::Json, json), expected);
}

#[test]
fn a_generated_json_schema_gives_back_its_columns() {
    let kind: Type = "STRUCT<Z DECIMAL(9, 2), A ARRAY<DATE>, M MAP<VARCHAR, BYTES>, S STRUCT<T TIMESTAMP, O TIME, X DOUBLE>, I INT>"
        .parse()
        .unwrap();
    let Type::Struct(columns) = &kind else { unreachable!() };
    let text = SchemaText::from_columns(
        SchemaKind::Json,
        columns,
        None,
        SchemaUse { is_key: false, writes: true },
    );
    assert_eq!(text.unwrap().compile().unwrap().sql_type(None).unwrap(), kind);
}

#[test]
fn an_avro_record_of_another_name_is_read_only_by_an_alias() {
    let record = |head: &str| {
        format!(r#"{{"type": "record", {head}, "fields": [{{"name": "a", "type": "int"}}]}}"#)
    };
    let resolve = |reader| {
        write_then_read(
            SchemaKind::Avro,
            &record(r#""name": "x.Debit""#),
            &record(reader),
            r#"{"a":1}"#,
        )
    };
    assert_has(resolve(r#""name": "Credit""#), "written as `Debit`");
    assert_eq!(resolve(r#""name": "Credit", "aliases": ["x.Debit"]"#), r#"{"a":1}"#);
    assert_eq!(resolve(r#""name": "y.Debit""#), r#"{"a":1}"#);
}
