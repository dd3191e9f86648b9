use super::*;

fn file(body: &str) -> String {
    format!(
        "syntax = \"proto3\"; package shop;
         import \"google/protobuf/timestamp.proto\";
         import \"google/protobuf/wrappers.proto\";
         import \"confluent/type/decimal.proto\";
         {body}"
    )
}

fn resolve(writer: &str, reader: &str, json: &str) -> String {
    let [writer, reader] =
        [writer, reader].map(|fields| file(&format!("message M {{ {fields} }}")));
    write_then_read(SchemaKind::Protobuf, &writer, &reader, json)
}

fn refusal(text: &str) -> String {
    format!("{:#}", schema(SchemaKind::Protobuf, text).unwrap_err())
}

#[test]
fn fields_are_matched_by_number() {
    let old = "int32 id = 1; string nick = 2; string gone = 3;";
    let new = "string name = 2; int64 id = 1; int32 age = 4; optional int32 rank = 5; repeated int32 all = 6;";
    let read = resolve(old, new, r#"{"id":7,"nick":"ada","gone":"x"}"#);
    assert_eq!(read, r#"{"id":7,"name":"ada","age":0,"rank":null,"all":[]}"#);
}

#[test]
fn well_known_types_keep_every_digit() {
    let fields = "uint64 a = 1; google.protobuf.Timestamp b = 2; confluent.type.Decimal c = 3;
                  google.protobuf.Int64Value d = 4; map<int32, bool> e = 5; enum E { X = 0; Y = 1; } E f = 6;";
    let value = r#"{"a":18446744073709551615,"b":"1969-12-31T23:59:59.999999999Z","c":-1234567890123456789012345678901.50,"d":0,"e":{"2":true,"10":false},"f":"Y"}"#;
    assert_eq!(resolve(fields, fields, value), value);
}

#[test]
fn a_record_says_which_message_it_is() {
    let schema = schema(
        SchemaKind::Protobuf,
        &file("message A {} message B { message C { int32 n = 1; } }"),
    )
    .unwrap();
    let serde = ValueSerde::new();
    let mut nested = coding(&schema);
    nested.value.message = Some("B.C".into());
    let bytes = serde.write(&nested, r#"{"n":3}"#).unwrap();
    assert_eq!(bytes[5..], [4, 2, 0, 8, 3]);
    assert_eq!(
        serde.read(&TopicCoding::new("t", Encoding::Protobuf), &bytes).unwrap(),
        r#"{"n":3}"#
    );
    assert_eq!(serde.write(&coding(&schema), "{}").unwrap()[5..], [0]);
    let error = serde.read(&nested, &[&bytes[..5], &[2, 18]].concat()).unwrap_err();
    assert_has(format!("{error:#}"), "names no message");
}

#[test]
fn a_value_that_the_message_cannot_hold_is_refused() {
    let write = |fields, json| resolve(fields, fields, json);
    assert_has(write("oneof it { int32 a = 1; int32 b = 2; }", r#"{"a":1,"b":2}"#), "one `oneof`");
    assert_has(write("repeated int32 a = 1;", r#"{"a":[null]}"#), "no null in a list");
    assert_has(write("uint32 a = 1;", r#"{"a":-1}"#), "`a`: `-1` is not of the type");
    let deep = format!("{}{{}}{}", "{\"m\":".repeat(100), "}".repeat(100));
    assert_has(write("M m = 1;", &deep), "limit of 64 levels");
}

#[test]
fn a_wrong_schema_is_refused_with_its_line() {
    assert_has(refusal("syntax = \"proto3\";\nmessage M {\n  int32 a = ;\n}"), "line 3");
    assert_has(refusal("import \"Cargo.toml\";"), "Cargo.toml");
    for opening in ["message M {", "option a = { b <"] {
        assert_has(refusal(&opening.repeat(10_000)), "limit of 32 levels");
    }
    assert_has(refusal(&format!("package a{};", ".a".repeat(10_000))), "100 dots");
}

#[test]
fn imports_are_found_beside_the_file_or_above_it() {
    let mut read = |path: &str| match path {
        "protos/shop/order.proto" => {
            Ok("import \"common/money.proto\"; message Order { optional Money total = 1; }".into())
        }
        "protos/common/money.proto" => {
            Ok("// An amount.\rmessage Money { optional int64 cents = 1; }".into())
        }
        "loop.proto" => Ok("import \"loop.proto\";".into()),
        _ => anyhow::bail!("no such file"),
    };
    let order =
        SchemaText::read(SchemaKind::Protobuf, "protos/shop/order.proto", &[], &mut read).unwrap();
    let kind = order.compile().unwrap().sql_type(None).unwrap();
    assert_eq!(kind.to_string(), "STRUCT<TOTAL STRUCT<CENTS BIGINT>>");
    let endless = SchemaText::read(SchemaKind::Protobuf, "loop.proto", &[], &mut read).unwrap_err();
    assert_has(endless.to_string(), "imports itself");
}

#[test]
fn a_value_is_copied_byte_for_byte_only_to_the_schema_that_it_was_written_and_read_with() {
    let message = |fields: &str| {
        let text = format!("syntax = \"proto3\"; message M {{ {fields} }}");
        coding(&schema(SchemaKind::Protobuf, &text).unwrap())
    };
    let (both, first) = (message("int32 a = 1; int32 b = 2;"), message("int32 a = 1;"));
    // The fields are out of order, and the last is in no schema.
    let body = b"\x10\x02\x08\x01\x18\x03";
    let serde = ValueSerde::new();
    let copy = |written: &TopicCoding, read: &TopicCoding, sink: &TopicCoding| {
        let bytes = [&serde.write(written, "{}").unwrap()[..], body].concat();
        let reading = &mut CodecBuffers::default();
        reading.keeps_original = true;
        let record = Record { value: Some(&bytes), ..Record::default() };
        let source = TopicCodec::open(read, false, &serde.0).unwrap();
        let (row, _) = source.decode(record, reading, &mut |_| unreachable!()).unwrap();
        let writing = &mut CodecBuffers::default();
        let codec = TopicCodec::open(sink, true, &serde.0).unwrap();
        let copy = codec.encode(row, Format::Json, writing, &mut |_| unreachable!()).unwrap();
        copy.value.unwrap().strip_prefix(&serde.write(sink, "{}").unwrap()[..]).unwrap().to_vec()
    };
    let as_written = TopicCoding::new("t", Encoding::Protobuf);
    assert_eq!(copy(&both, &as_written, &both), body);
    assert_eq!(copy(&both, &both, &both), body);
    assert_eq!(copy(&both, &first, &both), b"\x08\x01");
    assert_eq!(copy(&first, &as_written, &both), b"\x08\x01");
    let [both, first] = [both, first].map(|it| TopicCoding { uses_registry: false, ..it });
    assert_eq!(copy(&both, &both, &both), body);
    assert_eq!(copy(&both, &first, &both), b"\x08\x01");
}
