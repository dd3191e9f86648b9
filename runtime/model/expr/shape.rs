//! What is known about the columns of a value before any record is read.

use super::accepted::is_accepted_earlier;
use super::kinds::{self, Kinds};
use crate::diagnostic::{Diagnostic, suggest_field};
use crate::fields::FieldName;
use crate::types::{Columns, Format, Type};
use crate::value::eq_ignoring_case;

/// The shape of a column that nothing is known about.
pub static UNKNOWN: Shape = Shape::Opaque(Format::Json);

/// The columns of a step's values.
#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    /// The columns are unknown.
    Opaque(Format),
    /// A declared column, or a value that is computed from such columns alone.
    Typed(Type),
    /// The columns that a select or an aggregate produces, in order.
    Object(Vec<(String, Shape)>),
    /// `{"LEFT": row or null, "RIGHT": row or null}`.
    Joined(Box<[(String, Shape); 2]>),
}

/// A position in a value where a column may be.
pub struct ColumnLocation<'a> {
    /// The names of the join sides that lead to the column, outermost first.
    pub sides: Vec<&'a str>,
    /// The column's shape, or `None` if only the data can tell whether the column exists.
    pub shape: Option<&'a Shape>,
}

impl Shape {
    pub fn of_columns<'a>(columns: impl IntoIterator<Item = &'a Columns>) -> Self {
        let typed = |(name, kind): &(String, Type)| (name.clone(), Self::Typed(kind.clone()));
        Self::Object(columns.into_iter().flatten().map(typed).collect())
    }

    /// The shape of the values of two streams that are merged.
    pub fn merge(self, other: Self) -> Self {
        let merge_column =
            |((name, own), (_, other)): ((String, Self), (String, Self))| (name, own.merge(other));
        let have_same_names = |own: &[(String, Self)], others: &[(String, Self)]| {
            own.iter().map(|(name, _)| name).eq(others.iter().map(|(name, _)| name))
        };
        match (self, other) {
            (own, other) if own == other => own,
            (Self::Object(own), Self::Object(others)) if have_same_names(&own, &others) => {
                Self::Object(own.into_iter().zip(others).map(merge_column).collect())
            }
            (Self::Joined(own), Self::Joined(others)) if have_same_names(&*own, &*others) => {
                let ([left, right], [other_left, other_right]) = (*own, *others);
                Self::Joined([(left, other_left), (right, other_right)].map(merge_column).into())
            }
            (own, other) if own.format() == other.format() => Self::Opaque(own.format()),
            _ => UNKNOWN.clone(),
        }
    }

    /// Refuses a column that is a `DATE` here and a `TIMESTAMP` in `other`, or the other way round if
    /// `is_symmetric`. Both are plain numbers, so days would be taken for milliseconds.
    pub fn check_dates(&self, other: &Self, is_symmetric: bool) -> Result<(), Diagnostic> {
        let (Self::Object(own), Self::Object(others)) = (self, other) else { return Ok(()) };
        let clash = |one: &Self, other: &Self| {
            matches!((one, other), (Self::Typed(Type::Date), Self::Typed(Type::Timestamp(_))))
        };
        for (name, one) in own.iter().filter(|_| !is_accepted_earlier()) {
            let mut namesakes = others.iter().filter(|(other, _)| eq_ignoring_case(name, other));
            if namesakes.any(|(_, other)| clash(one, other) || (is_symmetric && clash(other, one)))
            {
                let name = FieldName(name);
                return Err(Diagnostic::new(format!(
                    "`{name}` is both a DATE and a TIMESTAMP here"
                ))
                .with_help(format!("first select the DATE as CAST({name} AS TIMESTAMP)")));
            }
        }
        Ok(())
    }

    /// What the values of this shape may be. A row holds a date or a time as a plain number, which an operation
    /// converts as it needs.
    pub(super) fn kinds(&self) -> Kinds {
        match self {
            Self::Typed(kind) if !kind.is_temporal() => Kinds::of_type(kind),
            _ => kinds::ANY,
        }
    }

    /// How values of this shape are encoded.
    pub fn format(&self) -> Format {
        match self {
            Self::Opaque(format) => *format,
            Self::Typed(_) | Self::Object(_) | Self::Joined(_) => Format::Json,
        }
    }

    /// Finds the locations that a name may refer to. There is at least one, and at most one is certain to
    /// exist.
    pub(super) fn resolve(&self, name: &str) -> Result<Vec<ColumnLocation<'_>>, Diagnostic> {
        // The name of a side wins over a column, however deep in earlier joins the side is.
        let mut locations = self.locations(name, true);
        if let Some(nearest) = locations.iter().map(|location| location.sides.len()).min() {
            locations.retain(|location| location.sides.len() == nearest);
        } else {
            locations = self.locations(name, false);
        }
        let shown = FieldName(name);
        let certain: Vec<_> =
            locations.iter().filter(|location| location.shape.is_some()).collect();
        if let [first, second, ..] = certain[..] {
            return Err(Diagnostic::new(format!("`{shown}` is ambiguous: both sides have it"))
                .with_help(format!(
                    "write `{}` or `{}`",
                    first.qualified_name(name),
                    second.qualified_name(name)
                )));
        }
        match self {
            _ if !locations.is_empty() => Ok(locations),
            Self::Opaque(format) => Err(Diagnostic::new(format!(
                "the value is {format}, so it has no column `{shown}`"
            ))
            .with_help("use ROWVALUE for the whole value, or read it with `format = \"json\"`")),
            _ => Err(Diagnostic::new(format!("there is no column `{shown}`"))
                .with_help(suggest_field(name, &self.names()))),
        }
    }

    /// Finds the join sides with this name if `is_side` is set, or else the columns with this name.
    fn locations(&self, name: &str, is_side: bool) -> Vec<ColumnLocation<'_>> {
        let here = |shape| ColumnLocation { sides: Vec::new(), shape };
        let mut locations = Vec::new();
        match self {
            Self::Opaque(Format::Json) | Self::Typed(_) if !is_side => locations.push(here(None)),
            Self::Object(columns) if !is_side => {
                if let Some((_, shape)) = columns.iter().find(|(column, _)| column == name) {
                    locations.push(here(Some(shape)));
                }
            }
            Self::Joined(sides) => {
                for (side, shape) in sides.iter() {
                    if is_side && side == name {
                        locations.push(here(Some(shape)));
                    }
                    for mut location in shape.locations(name, is_side) {
                        location.sides.insert(0, side);
                        locations.push(location);
                    }
                }
            }
            _ => {}
        }
        locations
    }

    fn names(&self) -> Vec<&str> {
        match self {
            Self::Opaque(_) | Self::Typed(_) => Vec::new(),
            Self::Object(columns) => columns.iter().map(|(name, _)| name.as_str()).collect(),
            Self::Joined(sides) => sides
                .iter()
                .flat_map(|(side, shape)| [side.as_str()].into_iter().chain(shape.names()))
                .collect(),
        }
    }
}

impl ColumnLocation<'_> {
    fn qualified_name(&self, name: &str) -> String {
        self.sides.iter().map(|side| format!("{}.", FieldName(side))).collect::<String>()
            + &FieldName(name).to_string()
    }
}
