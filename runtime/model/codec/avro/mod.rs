//! Avro's schemas, and its binary encoding.
//!
//! The `apache_avro` crate does not serve here. It drops the attributes by which Kafka Connect names its types,
//! refuses schemas that Java accepts, copies every value, and resolves schemas in time that doubles with each
//! nested union.
//!
//! This file defines a compiled schema, which `parse` makes. `read` decodes a record, `write` encodes one, and
//! `types` maps types to and from SQL's.

mod parse;
mod read;
mod types;
mod write;

use std::ops::Index;

use crate::value::Temporal;

pub use parse::name_in;
pub use types::generate;

/// A schema with all that it refers to. Types refer to each other by index, since a record may hold itself.
pub struct AvroSchema {
    types: Vec<AvroType>,
    root: TypeId,
}

#[derive(Clone, Copy, PartialEq)]
struct TypeId(usize);

struct AvroType {
    kind: Kind,
    /// The full name of a record, an enum or a fixed.
    name: Option<String>,
    /// The other names that it answers to, without their namespaces.
    aliases: Vec<String>,
    logical: Option<Logical>,
}

enum Kind {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum {
        symbols: Vec<String>,
        default: Option<String>,
    },
    Array(TypeId),
    Map(TypeId),
    Record(Vec<(String, Field)>),
    /// Each branch with its name. A value keeps that name if the union has a choice beyond null.
    Union {
        branches: Vec<(String, TypeId)>,
        has_choice: bool,
    },
}

struct Field {
    of: TypeId,
    aliases: Vec<String>,
    /// As JSON.
    default: Option<String>,
}

#[derive(Clone, Copy)]
enum Logical {
    Decimal {
        precision: u32,
        scale: u32,
    },
    BigDecimal,
    /// A UUID in a `fixed`. One in a string is just text.
    Uuid,
    Duration,
    Time(Temporal),
    /// A time that only Kafka Connect's own attribute describes. Any other reader sees a plain integer.
    ConnectTime(Temporal),
}

/// The parts of a `duration`, each of which is four bytes, little-endian.
const DURATION_PARTS: [&str; 3] = ["months", "days", "millis"];

impl Index<TypeId> for AvroSchema {
    type Output = AvroType;

    #[inline]
    fn index(&self, id: TypeId) -> &AvroType {
        &self.types[id.0]
    }
}

impl AvroSchema {
    /// The root type or, if the root is a union, its first branch that is not null.
    fn main_type(&self) -> &AvroType {
        let mut all = self.branches(self.root).into_iter().map(|id| &self[id]);
        all.find(|branch| !matches!(branch.kind, Kind::Null)).unwrap_or(&self[self.root])
    }

    /// The branches of a union. Any other type is its own only branch.
    fn branches(&self, id: TypeId) -> smallvec::SmallVec<[TypeId; 4]> {
        match &self[id].kind {
            Kind::Union { branches, .. } => branches.iter().map(|&(_, id)| id).collect(),
            _ => [id].into_iter().collect(),
        }
    }

    pub fn name(&self) -> Option<String> {
        self.main_type().name.clone()
    }

    pub fn field_names(&self) -> Option<Vec<String>> {
        let Kind::Record(fields) = &self.main_type().kind else { return None };
        Some(fields.iter().map(|(name, _)| name.clone()).collect())
    }

    /// Whether the schema is just `bytes`, which Confluent's serializers write with no length.
    pub fn is_plain_bytes(&self) -> bool {
        matches!(self[self.root], AvroType { kind: Kind::Bytes, logical: None, .. })
    }
}

impl AvroType {
    /// The name without its namespace.
    fn short_name(&self) -> Option<&str> {
        self.name.as_deref().map(short_name)
    }

    /// The name of the type in an error message.
    fn describe(&self) -> String {
        match (self.short_name(), self.logical) {
            (Some(name), _) => format!("`{name}`"),
            (_, Some(Logical::Decimal { .. } | Logical::BigDecimal)) => "decimal".into(),
            (_, Some(Logical::Time(_))) => "a date or a time".into(),
            _ => self.kind.name().into(),
        }
    }

    fn time(&self) -> Option<Temporal> {
        match self.logical? {
            Logical::Time(time) | Logical::ConnectTime(time) => Some(time),
            _ => None,
        }
    }
}

impl Kind {
    fn name(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean => "boolean",
            Self::Int => "int",
            Self::Long => "long",
            Self::Float => "float",
            Self::Double => "double",
            Self::Bytes => "bytes",
            Self::String => "string",
            Self::Fixed(_) => "fixed",
            Self::Enum { .. } => "enum",
            Self::Array(_) => "array",
            Self::Map(_) => "map",
            Self::Record(_) => "record",
            Self::Union { .. } => "union",
        }
    }
}

fn short_name(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(_, last)| last)
}
