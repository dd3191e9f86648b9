//! Visits the members of an object or the elements of an array, each as its own JSON text.

use std::borrow::Cow;
use std::fmt;

use anyhow::{Result, anyhow};
use serde::de::{Deserializer as _, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::diagnostic::excerpt;

/// Hands each member of an object to `visit`, in order, and checks the syntax on the way.
pub fn for_each_member<'a>(
    object: &'a str,
    visit: impl FnMut(Cow<'a, str>, &'a str),
) -> serde_json::Result<()> {
    let mut parser = serde_json::Deserializer::from_str(object);
    parser.deserialize_map(MemberVisitor(visit))?;
    parser.end()
}

struct MemberVisitor<F>(F);

impl<'a, F: FnMut(Cow<'a, str>, &'a str)> Visitor<'a> for MemberVisitor<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<(), M::Error> {
        while let Some((MemberName(name), value)) = map.next_entry::<_, &RawValue>()? {
            self.0(name, value.get());
        }
        Ok(())
    }
}

/// Hands each element of an array to `visit`, in order.
pub fn for_each_element<'a>(array: &'a str, visit: impl FnMut(&'a str)) -> Result<()> {
    serde_json::Deserializer::from_str(array)
        .deserialize_seq(ElementVisitor(visit))
        .map_err(|_| anyhow!("{} is not an array", excerpt(array)))
}

struct ElementVisitor<F>(F);

impl<'a, F: FnMut(&'a str)> Visitor<'a> for ElementVisitor<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<S: SeqAccess<'a>>(mut self, mut elements: S) -> Result<(), S::Error> {
        while let Some(element) = elements.next_element::<&RawValue>()? {
            self.0(element.get());
        }
        Ok(())
    }
}

/// A member's name, which is borrowed unless it has escapes.
#[derive(serde::Deserialize)]
#[serde(transparent)]
struct MemberName<'a>(#[serde(borrow)] Cow<'a, str>);
