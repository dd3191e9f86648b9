//! Visits the members of an object or the elements of an array, each as its own JSON text.

use std::borrow::Cow;

use anyhow::{Error, Result, ensure};
use smallvec::SmallVec;

use super::scan::Scanner;
use super::{MAX_DEPTH, check_depth};
use crate::diagnostic::excerpt;

/// A member's name and its value.
type Member<'a> = (Cow<'a, str>, &'a str);

/// Hands each member of an object to `visit`, in order. Returns `None` if the text turns out to be no object, not
/// to be JSON, or to nest too deep.
#[inline]
pub fn for_each_member<'a>(
    object: &'a str,
    visit: impl FnMut(Cow<'a, str>, &'a str),
) -> Option<()> {
    walk_object(object, MAX_DEPTH, visit)
}

/// The members of an object that holds whole values, such as a record in a file. Each value may be as deep as the
/// limit. `complain` gives the error for text that is no object.
pub fn members_of_wrapper(
    object: &str,
    complain: impl FnOnce() -> Error,
) -> Result<SmallVec<[Member<'_>; 8]>> {
    let mut members = SmallVec::new();
    match walk_object(object, 2 * MAX_DEPTH, |name, value| members.push((name, value))) {
        Some(()) => Ok(members),
        None => Err(check_depth(object).err().unwrap_or_else(complain)),
    }
}

#[inline]
fn walk_object<'a>(
    object: &'a str,
    levels: usize,
    mut visit: impl FnMut(Cow<'a, str>, &'a str),
) -> Option<()> {
    let scanner = Scanner(object.as_bytes());
    let end = scanner.object(0, levels, |(name, name_end), has_escapes, (value, end)| {
        let name = if has_escapes {
            Cow::Owned(serde_json::from_str(&object[name..name_end]).ok()?)
        } else {
            Cow::Borrowed(&object[name + 1..name_end - 1])
        };
        visit(name, &object[value..end]);
        Some(())
    });
    scanner.is_whole(end).then_some(())
}

/// Hands each element of an array to `visit`, in order.
pub fn for_each_element<'a>(array: &'a str, mut visit: impl FnMut(&'a str)) -> Result<()> {
    let end = Scanner(array.as_bytes()).array(0, MAX_DEPTH, |start, end| visit(&array[start..end]));
    if end.is_none() {
        check_depth(array)?;
    }
    ensure!(end.is_some(), "{} is not an array", excerpt(array));
    Ok(())
}
