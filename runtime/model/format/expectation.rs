//! Compares an output with what a scenario expects of it. Both stay JSON text throughout, so that
//! numbers keep every digit.

use anyhow::{Result, ensure};

use crate::json;
use crate::types::decimal;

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

    /// Whether an output has one of the expected fields right. It has if that field is not expected.
    pub fn agrees_on(&self, name: &str, output: &str) -> bool {
        let wanted = json::members(&self.0).unwrap_or_default().get(name);
        wanted.is_none_or(|wanted| differ_in_field(name, wanted, output).is_none())
    }

    /// The first expected field that an output does not have, as a path with both values.
    pub fn difference(&self, output: &str) -> Option<String> {
        let fields = json::members(&self.0).unwrap_or_default().0;
        fields.iter().find_map(|(name, wanted)| differ_in_field(name, wanted, output))
    }
}

fn compact(text: &str) -> String {
    let mut out = Vec::new();
    json::compact(text, &mut out);
    String::from_utf8_lossy(&out).into_owned()
}

fn differ_in_field(name: &str, wanted: &str, output: &str) -> Option<String> {
    let found = json::members(output).unwrap_or_default().get(name);
    // Keys and headers are text, which a scenario may spell as a number.
    differ(name, wanted, found, matches!(name, "key" | "headers"))
}

fn differ(path: &str, wanted: &str, found: Option<&str>, is_text: bool) -> Option<String> {
    let Some(found) = found else {
        return Some(format!("`{path}` is missing, and should be {wanted}"));
    };
    let is_equal = match (wanted.as_bytes(), found.as_bytes()) {
        ([b'{', ..], [b'{', ..]) => {
            let [wanted, found] = [wanted, found].map(|it| json::members(it).unwrap_or_default());
            return wanted.0.iter().find_map(|(name, wanted)| {
                differ(&format!("{path}.{name}"), wanted, found.get(name), is_text)
            });
        }
        ([b'[', ..], [b'[', ..]) => {
            let [wanted, found] = [wanted, found].map(|it| json::elements(it).unwrap_or_default());
            if wanted.len() == found.len() {
                return wanted.iter().zip(found).enumerate().find_map(|(n, (wanted, found))| {
                    differ(&format!("{path}[{n}]"), wanted, Some(found), is_text)
                });
            }
            false
        }
        ([b'"', ..], [b'"', ..]) => json::text(wanted).ok() == json::text(found).ok(),
        ([b'-' | b'0'..=b'9' | b't' | b'f', ..], [b'"', ..]) => {
            is_text && json::text(found).is_ok_and(|found| found == wanted)
        }
        ([b'-' | b'0'..=b'9', ..], [b'-' | b'0'..=b'9', ..]) => {
            match (decimal::parse(wanted), decimal::parse(found)) {
                (Ok(wanted), Ok(found)) => wanted == found,
                _ => wanted == found,
            }
        }
        _ => wanted == found,
    };
    (!is_equal).then(|| format!("`{path}` is {}, and should be {wanted}", compact(found)))
}
