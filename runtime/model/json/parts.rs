//! One level of valid JSON, taken apart.

use std::borrow::Cow;

use anyhow::{Result, anyhow, bail};

use super::{for_each_element, for_each_member, write_object};
use crate::diagnostic::{excerpt, nearest};
use crate::fields::Name;

/// An object's names and values, in order.
#[derive(Default)]
pub struct Members<'a>(pub Vec<(Cow<'a, str>, &'a str)>);

pub fn members(object: &str) -> Result<Members<'_>> {
    let mut members = Vec::with_capacity(16);
    for_each_member(object, |name, value| members.push((name, value)))
        .map_err(|_| anyhow!("{} is not an object", excerpt(object)))?;
    Ok(Members(members))
}

pub fn elements(array: &str) -> Result<Vec<&str>> {
    let mut elements = Vec::new();
    for_each_element(array, |element| elements.push(element)).map(|()| elements)
}

fn is_in_any_case(one: &str, other: &str) -> bool {
    let upper = |name| str::chars(name).flat_map(char::to_uppercase);
    one.eq_ignore_ascii_case(other)
        || (!(one.is_ascii() && other.is_ascii()) && upper(one).eq(upper(other)))
}

impl<'a> Members<'a> {
    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.0.iter().rfind(|(own, _)| own == name).map(|(_, value)| *value)
    }

    /// The member that is spelled so, or else one that is in another case.
    pub fn get_in_any_case(&self, name: &str) -> Option<&'a str> {
        let alike = || self.0.iter().rfind(|(own, _)| is_in_any_case(own, name));
        self.get(name).or_else(|| alike().map(|(_, value)| *value))
    }

    pub fn values(&self) -> impl Iterator<Item = &'a str> {
        self.0.iter().map(|(_, value)| *value)
    }

    /// The value for each name: the member that is spelled so, or else one that is in another case
    /// and is no other name's.
    pub fn assign<'n>(&self, names: impl Iterator<Item = &'n str> + Clone) -> Vec<Option<&'a str>> {
        let find = |name| {
            let alike = self.0.iter().filter(|(own, _)| is_in_any_case(own, name));
            let free =
                alike.filter(|(own, _)| own == name || names.clone().all(|other| other != own));
            free.max_by_key(|(own, _)| own == name).map(|(_, value)| *value)
        };
        names.clone().map(find).collect()
    }

    /// As [`Self::assign`], but refuses a member that none of the names has.
    pub fn assign_all<'n>(
        &self,
        names: impl Iterator<Item = &'n str> + Clone,
    ) -> Result<Vec<Option<&'a str>>> {
        let found = self.assign(names.clone());
        if found.iter().flatten().count() < self.0.len()
            && let Some((stray, _)) =
                self.0.iter().find(|it| !names.clone().any(|name| is_in_any_case(&it.0, name)))
        {
            let help = nearest(stray, names)
                .map_or("`select` only its fields".into(), |it| format!("did you mean `{it}`?"));
            bail!("the schema has no field {}; {help}", excerpt(&Name(stray).to_string()));
        }
        Ok(found)
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let _ =
            write_object(self.0.iter().map(|(name, value)| (name, value)), out, |value, out| {
                out.extend_from_slice(value.as_bytes());
                Ok(())
            });
    }
}
