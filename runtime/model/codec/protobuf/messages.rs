//! A compiled schema's messages, in the form in which records are read and written. Looking a field up in
//! `prost_reflect`'s descriptors would cost more than decoding it.

use std::collections::HashMap;

use prost_reflect::{
    Cardinality, DescriptorPool, EnumDescriptor, FieldDescriptor, Kind, MessageDescriptor,
};

use crate::value::Value;

pub const TIMESTAMP: &str = "google.protobuf.Timestamp";
pub const DECIMAL: &str = "confluent.type.Decimal";
pub const DATE: &str = "google.type.Date";
pub const TIME_OF_DAY: &str = "google.type.TimeOfDay";

/// The name of the branch that marks a field as unset, although it reads as its default. So a copy leaves the
/// field unset too.
pub const UNSET: &str = "(default)";

/// An index into a schema's messages.
pub type MessageId = usize;

pub struct MessageType {
    pub descriptor: MessageDescriptor,
    pub meaning: Meaning,
    /// In the order of their numbers.
    pub fields: Vec<(String, Field)>,
}

/// What a message stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    Object,
    Timestamp,
    Decimal,
    Date,
    /// It is read as an object, but can be written from a time.
    TimeOfDay,
    /// The value of its only field, as for `google.protobuf.Int64Value`.
    Wrapper,
    /// What Protobuf's own JSON mapping makes of it. `Any` is not among these, since each `Any` that is unpacked
    /// may hold another.
    Json,
}

pub struct Field {
    pub number: u32,
    pub kind: FieldKind,
    pub shape: FieldShape,
    pub is_group: bool,
    pub is_required: bool,
    /// Whether it is a map whose keys are integers.
    pub has_numbered_keys: bool,
    /// The index of the `oneof` that it shares with other fields.
    pub oneof: Option<i32>,
}

pub enum FieldKind {
    /// Any kind but an enum or a message.
    Scalar(Kind),
    Enum(EnumDescriptor, HashMap<i32, String>),
    Message(MessageId),
}

pub enum FieldShape {
    /// When it is unset it reads as this zero, which is not written.
    Implicit(Value<'static>),
    /// When it is unset it reads as its declared default, or else as null.
    Explicit(Option<Value<'static>>),
    List {
        is_packed: bool,
    },
    /// Its kind is the message of a key and a value.
    Map,
}

/// Compiles every message in the pool, and returns them with their ids by full name.
pub fn compile(pool: &DescriptorPool) -> (Vec<MessageType>, HashMap<String, MessageId>) {
    let ids = HashMap::from_iter(
        pool.all_messages().enumerate().map(|(id, message)| (message.full_name().to_owned(), id)),
    );
    let messages = pool.all_messages().map(|descriptor| MessageType {
        meaning: meaning(&descriptor),
        fields: descriptor.fields().map(|own| (own.name().into(), field(&own, &ids))).collect(),
        descriptor,
    });
    (messages.collect(), ids)
}

pub fn meaning(message: &MessageDescriptor) -> Meaning {
    let has = |names: &[&str]| {
        message.fields().map(|field| field.name().to_owned()).eq(names.iter().copied())
    };
    match message.full_name() {
        TIMESTAMP if has(&["seconds", "nanos"]) => Meaning::Timestamp,
        DECIMAL if has(&["value", "precision", "scale"]) => Meaning::Decimal,
        DATE if has(&["year", "month", "day"]) => Meaning::Date,
        TIME_OF_DAY if has(&["hours", "minutes", "seconds", "nanos"]) => Meaning::TimeOfDay,
        _ if message.package_name() != "google.protobuf" => Meaning::Object,
        _ if ["Duration", "FieldMask", "Struct", "ListValue", "Value"]
            .contains(&message.name()) =>
        {
            Meaning::Json
        }
        name if name.ends_with("Value") && has(&["value"]) => Meaning::Wrapper,
        _ => Meaning::Object,
    }
}

fn field(own: &FieldDescriptor, ids: &HashMap<String, MessageId>) -> Field {
    let kind = match own.kind() {
        Kind::Message(message) => FieldKind::Message(ids[message.full_name()]),
        Kind::Enum(known) => {
            // Of several names for one number, the first counts.
            let names = Vec::from_iter(
                known.values().map(|value| (value.number(), value.name().to_owned())),
            );
            FieldKind::Enum(known, names.into_iter().rev().collect())
        }
        scalar => FieldKind::Scalar(scalar),
    };
    let proto = own.field_descriptor_proto();
    let is_in_entry = own.parent_message().is_map_entry() && !matches!(kind, FieldKind::Message(_));
    let shape = match () {
        () if own.is_map() => FieldShape::Map,
        () if own.is_list() => FieldShape::List { is_packed: own.is_packed() },
        () if is_in_entry || !own.supports_presence() => FieldShape::Implicit(default(own, &kind)),
        () => FieldShape::Explicit(proto.default_value.as_ref().map(|_| default(own, &kind))),
    };
    Field {
        number: own.number(),
        kind,
        shape,
        is_group: own.is_group(),
        has_numbered_keys: own.is_map()
            && own.kind().as_message().is_some_and(|entry| {
                !matches!(entry.map_entry_key_field().kind(), Kind::String | Kind::Bool)
            }),
        is_required: own.cardinality() == Cardinality::Required,
        oneof: proto.oneof_index.filter(|_| !proto.proto3_optional()),
    }
}

fn default(field: &FieldDescriptor, kind: &FieldKind) -> Value<'static> {
    use prost_reflect::Value::{Bool, Bytes, EnumNumber, F32, F64, I32, I64, String, U32, U64};
    match field.default_value() {
        Bool(truth) => Value::Bool(truth),
        I32(number) => Value::Int(number.into()),
        I64(number) => Value::Int(number),
        U32(number) => Value::Int(number.into()),
        U64(number) => Value::integer(number.into()),
        F32(number) => Value::from_f32(number),
        F64(number) => Value::Float(number),
        String(text) => Value::Text(text.into()),
        Bytes(bytes) => Value::Bytes(bytes.to_vec().into()),
        EnumNumber(number) => kind.symbol(number).into_owned(),
        _ => Value::Null,
    }
}

impl FieldKind {
    /// The name of an enum's number, or else the number itself.
    pub fn symbol(&self, number: i32) -> Value<'_> {
        match self {
            Self::Enum(_, names) if let Some(name) = names.get(&number) => Value::Text(name.into()),
            _ => Value::Int(number.into()),
        }
    }

    pub fn wire_type(&self) -> prost_reflect::prost::encoding::WireType {
        use prost_reflect::prost::encoding::WireType;
        match self {
            Self::Scalar(kind) => kind.wire_type(),
            Self::Enum(..) => WireType::Varint,
            Self::Message(_) => WireType::LengthDelimited,
        }
    }
}
