//! Finds the name that a user probably meant.

use super::text::excerpt;
use crate::identifier::FieldName;

/// How many field names a help text lists.
const MAX_LISTED: usize = 30;

/// The Jaro-Winkler similarity, from 0 to 1, above which a name counts as a likely misspelling.
const MIN_SIMILARITY: f64 = 0.85;

/// Help for an unknown field: the field name nearest to the wrong one, or else a list of the fields.
pub fn suggest_field(wrong: &str, names: &[&str]) -> String {
    let spell = |name: &str| excerpt(&FieldName(name).to_string());
    match nearest(wrong, names.iter().copied()) {
        Some(near) => format!("did you mean {}?", spell(near)),
        None if names.is_empty() => "there are no fields".into(),
        None => {
            let listed: Vec<_> = names.iter().take(MAX_LISTED).map(|name| spell(name)).collect();
            let more = if names.len() > MAX_LISTED { ", …" } else { "" };
            format!("the fields there are {}{more}", listed.join(", "))
        }
    }
}

/// The name that `wanted` is most likely a misspelling of, in any case.
pub fn nearest<'a>(wanted: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let wanted = wanted.to_lowercase();
    // Comparing takes the product of the lengths, and a name may be megabytes long.
    let comparable = names.into_iter().filter(|name| name.len() <= 2 * wanted.len() + 8);
    comparable
        .map(|name| (strsim::jaro_winkler(&wanted, &name.to_lowercase()), name))
        .filter(|(similarity, _)| *similarity > MIN_SIMILARITY)
        .min_by_key(|(similarity, name)| {
            // The fewest edits win. The greatest similarity breaks a tie, as an integer so that it has an order.
            let edits = strsim::osa_distance(&wanted, &name.to_lowercase());
            (edits, (-1e6 * similarity) as i64)
        })
        .map(|(_, name)| name)
}
