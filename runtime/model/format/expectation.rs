//! Compares an output with what a scenario expects of it. Both stay JSON text throughout, so that
//! numbers keep every digit.

use anyhow::{Result, ensure};

use crate::json;
use crate::value::Decimal;

/// The JSON object of the fields that an output must have.
pub struct Expectation(String);

impl Expectation {
    pub fn parse(text: &str) -> Result<Self> {
        let object = json::check(text)?;
        ensure!(object.starts_with('{'), "`expect` takes an object, or null for no output");
        Ok(Self(compact(object)))
    }

    pub fn as_json(&self) -> &str {
        &self.0
    }

    /// Whether an output has the expected value in one field. This is true of any field that is not expected.
    pub fn agrees_on(&self, name: &str, output: &str) -> bool {
        let wanted = json::members(&self.0).unwrap_or_default().get(name);
        wanted.is_none_or(|wanted| difference_in_field(name, wanted, output).is_none())
    }

    /// The first expected field that an output does not have, as a path with both values.
    pub fn difference(&self, output: &str) -> Option<String> {
        let fields = json::members(&self.0).unwrap_or_default().0;
        fields.iter().find_map(|(name, wanted)| difference_in_field(name, wanted, output))
    }
}

fn compact(text: &str) -> String {
    let mut out = Vec::new();
    json::compact(text, &mut out);
    String::from_utf8_lossy(&out).into_owned()
}

fn difference_in_field(name: &str, wanted: &str, output: &str) -> Option<String> {
    let found = json::members(output).unwrap_or_default().get(name);
    // Keys and headers are text, which a scenario may spell as a number.
    first_difference(name, wanted, found, matches!(name, "key" | "headers"))
}

/// Describes the first place at which `found` is not as wanted. An object may have more members than are wanted.
/// With `is_text`, a string also matches the number or the boolean that it spells.
fn first_difference(
    path: &str,
    wanted: &str,
    found: Option<&str>,
    is_text: bool,
) -> Option<String> {
    let Some(found) = found else {
        return Some(format!("`{path}` is missing, and should be {wanted}"));
    };
    let is_equal = match (wanted.as_bytes(), found.as_bytes()) {
        ([b'{', ..], [b'{', ..]) => {
            let wanted = json::members(wanted).unwrap_or_default();
            let found = json::members(found).unwrap_or_default();
            return wanted.0.iter().find_map(|(name, wanted)| {
                first_difference(&format!("{path}.{name}"), wanted, found.get(name), is_text)
            });
        }
        ([b'[', ..], [b'[', ..]) => {
            let wanted = json::elements(wanted).unwrap_or_default();
            let found = json::elements(found).unwrap_or_default();
            if wanted.len() == found.len() {
                return wanted.iter().zip(found).enumerate().find_map(|(n, (wanted, found))| {
                    first_difference(&format!("{path}[{n}]"), wanted, Some(found), is_text)
                });
            }
            false
        }
        ([b'"', ..], [b'"', ..]) => json::text(wanted).ok() == json::text(found).ok(),
        ([b'-' | b'0'..=b'9' | b't' | b'f', ..], [b'"', ..]) => {
            is_text && json::text(found).is_ok_and(|found| found == wanted)
        }
        ([b'-' | b'0'..=b'9', ..], [b'-' | b'0'..=b'9', ..]) => {
            match (Decimal::parse(wanted), Decimal::parse(found)) {
                (Some(wanted), Some(found)) => wanted == found,
                _ => wanted == found,
            }
        }
        _ => wanted == found,
    };
    (!is_equal).then(|| format!("`{path}` is {}, and should be {wanted}", compact(found)))
}
