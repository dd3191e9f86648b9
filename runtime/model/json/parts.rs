//! One level of valid JSON, taken apart.

use std::borrow::Cow;

use anyhow::{Result, anyhow, bail};

use super::walk::{for_each_element, for_each_member};
use super::write::write_object;
use crate::diagnostic::{excerpt, nearest};
use crate::identifier::FieldName;

/// Enough room for the members of most objects.
const USUAL_MEMBERS: usize = 16;

/// An object's names and values, in order.
#[derive(Default)]
pub struct Members<'a>(pub Vec<(Cow<'a, str>, &'a str)>);

pub fn members(object: &str) -> Result<Members<'_>> {
    let mut members = Vec::with_capacity(USUAL_MEMBERS);
    for_each_member(object, |name, value| members.push((name, value)))
        .map_err(|_| anyhow!("{} is not an object", excerpt(object)))?;
    Ok(Members(members))
}

pub fn elements(array: &str) -> Result<Vec<&str>> {
    let mut elements = Vec::new();
    for_each_element(array, |element| elements.push(element))?;
    Ok(elements)
}

fn eq_ignoring_case(one: &str, other: &str) -> bool {
    let upper = |name| str::chars(name).flat_map(char::to_uppercase);
    one.eq_ignore_ascii_case(other)
        || (!(one.is_ascii() && other.is_ascii()) && upper(one).eq(upper(other)))
}

impl<'a> Members<'a> {
    /// The value of the member with exactly this name. Of duplicates, the last counts.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.0.iter().rfind(|(own, _)| own == name).map(|(_, value)| *value)
    }

    /// The value of the member with exactly this name, or else of a member whose name differs only in case.
    pub fn get_ignoring_case(&self, name: &str) -> Option<&'a str> {
        let alike = || self.0.iter().rfind(|(own, _)| eq_ignoring_case(own, name));
        self.get(name).or_else(|| alike().map(|(_, value)| *value))
    }

    #[inline]
    pub fn values(&self) -> impl Iterator<Item = &'a str> {
        self.0.iter().map(|(_, value)| *value)
    }

    /// The value for each of the names. A member with exactly that name comes first. Failing that, a member whose
    /// name differs only in case will do, unless it is an exact match for another of the names.
    pub fn match_names<'n>(
        &self,
        names: impl Iterator<Item = &'n str> + Clone,
    ) -> Vec<Option<&'a str>> {
        let find = |name| {
            let alike = self.0.iter().filter(|(own, _)| eq_ignoring_case(own, name));
            let unclaimed =
                alike.filter(|(own, _)| own == name || names.clone().all(|other| other != own));
            unclaimed.max_by_key(|(own, _)| own == name).map(|(_, value)| *value)
        };
        names.clone().map(find).collect()
    }

    /// Like [`Self::match_names`], but refuses a member that matches none of the names.
    pub fn match_names_strictly<'n>(
        &self,
        names: impl Iterator<Item = &'n str> + Clone,
    ) -> Result<Vec<Option<&'a str>>> {
        let found = self.match_names(names.clone());
        if found.iter().flatten().count() < self.0.len()
            && let Some((unknown, _)) = self
                .0
                .iter()
                .find(|(own, _)| !names.clone().any(|name| eq_ignoring_case(own, name)))
        {
            let help = nearest(unknown, names).map_or("`select` only its fields".into(), |near| {
                format!("did you mean `{near}`?")
            });
            bail!("the schema has no field {}; {help}", excerpt(&FieldName(unknown).to_string()));
        }
        Ok(found)
    }

    /// Appends the members as an object.
    pub fn write(&self, out: &mut Vec<u8>) {
        let members = self.0.iter().map(|(name, value)| (name, value));
        let written = write_object(members, out, |value, out| {
            out.extend_from_slice(value.as_bytes());
            Ok(())
        });
        debug_assert!(written.is_ok(), "copying members cannot fail");
    }
}
