//! One level of valid JSON, taken apart.

use std::borrow::Cow;

use anyhow::{Result, anyhow};

use super::walk::{for_each_element, for_each_member};
use crate::diagnostic::excerpt;

/// Enough room for the members of most objects.
const USUAL_MEMBERS: usize = 16;

/// An object's names and values, in order.
#[derive(Default)]
pub struct Members<'a>(pub Vec<(Cow<'a, str>, &'a str)>);

pub fn members(object: &str) -> Result<Members<'_>> {
    let mut members = Vec::with_capacity(USUAL_MEMBERS);
    for_each_member(object, |name, value| members.push((name, value)))
        .ok_or_else(|| anyhow!("{} is not an object", excerpt(object)))?;
    Ok(Members(members))
}

pub fn elements(array: &str) -> Result<Vec<&str>> {
    let mut elements = Vec::new();
    for_each_element(array, |element| elements.push(element))?;
    Ok(elements)
}

impl<'a> Members<'a> {
    /// The value of the member with exactly this name. Of duplicates, the last counts.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.0.iter().rfind(|(own, _)| own == name).map(|(_, value)| *value)
    }

    #[inline]
    pub fn values(&self) -> impl Iterator<Item = &'a str> {
        self.0.iter().map(|(_, value)| *value)
    }
}
