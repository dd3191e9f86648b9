//! What is known about the columns of a value before any record is read.

use crate::diagnostic::{Diagnostic, suggest};
use crate::fields::Name;
use crate::types::Format;

/// The shape of a column that nothing is known about.
pub static UNKNOWN: Shape = Shape::Opaque(Format::Json);

/// The columns of a step's values.
#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    /// The columns are unknown.
    Opaque(Format),
    /// From a select or an aggregate, in order.
    Object(Vec<(String, Shape)>),
    /// `{"LEFT": row or null, "RIGHT": row or null}`.
    Joined(Box<[(String, Shape); 2]>),
}

/// Where a column may be.
pub struct Place<'a> {
    /// The sides of joins that lead to it.
    pub sides: Vec<&'a str>,
    /// `None` if only the data can tell whether it is there.
    pub shape: Option<&'a Shape>,
}

impl Shape {
    /// How values of this shape are encoded.
    pub fn format(&self) -> Format {
        match self {
            Self::Opaque(format) => *format,
            Self::Object(_) | Self::Joined(_) => Format::Json,
        }
    }

    /// The places that a name may refer to: at least one, of which at most one is certain.
    pub(super) fn resolve(&self, name: &str) -> Result<Vec<Place<'_>>, Diagnostic> {
        // The name of a side wins over a column, however deep in earlier joins the side is.
        let mut places = self.places(name, true);
        if let Some(nearest) = places.iter().map(|place| place.sides.len()).min() {
            places.retain(|place| place.sides.len() == nearest);
        } else {
            places = self.places(name, false);
        }
        let shown = Name(name);
        let certain: Vec<_> = places.iter().filter(|place| place.shape.is_some()).collect();
        if let [first, second, ..] = certain[..] {
            return Err(Diagnostic::new(format!("`{shown}` is ambiguous: both sides have it"))
                .with_help(format!("write `{}` or `{}`", first.spell(name), second.spell(name))));
        }
        match self {
            _ if !places.is_empty() => Ok(places),
            Self::Opaque(format) => Err(Diagnostic::new(format!(
                "the value is {format}, so it has no column `{shown}`"
            ))
            .with_help("use ROWVALUE for the whole value, or read it with `format = \"json\"`")),
            _ => Err(Diagnostic::new(format!("there is no column `{shown}`"))
                .with_help(suggest(name, &self.names()))),
        }
    }

    fn places(&self, name: &str, is_side: bool) -> Vec<Place<'_>> {
        let here = |shape| Place { sides: Vec::new(), shape };
        let mut places = Vec::new();
        match self {
            Self::Opaque(Format::Json) if !is_side => places.push(here(None)),
            Self::Object(columns) if !is_side => {
                places.extend(columns.iter().find(|c| c.0 == name).map(|c| here(Some(&c.1))));
            }
            Self::Joined(sides) => {
                for (side, shape) in sides.iter() {
                    places.extend((is_side && side == name).then(|| here(Some(shape))));
                    for mut place in shape.places(name, is_side) {
                        place.sides.insert(0, side);
                        places.push(place);
                    }
                }
            }
            _ => {}
        }
        places
    }

    fn names(&self) -> Vec<&str> {
        match self {
            Self::Opaque(_) => Vec::new(),
            Self::Object(columns) => columns.iter().map(|(name, _)| name.as_str()).collect(),
            Self::Joined(sides) => sides
                .iter()
                .flat_map(|(side, shape)| [side.as_str()].into_iter().chain(shape.names()))
                .collect(),
        }
    }
}

impl Place<'_> {
    fn spell(&self, name: &str) -> String {
        self.sides.iter().map(|side| format!("{}.", Name(side))).collect::<String>()
            + &Name(name).to_string()
    }
}
