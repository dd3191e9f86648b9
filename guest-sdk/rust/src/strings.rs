//! Lists of JSON values in and out of the packed form that `wit/` describes.

use serde::Serialize;

use crate::bindings::types::Strings;

pub fn empty() -> Strings {
    Strings { bytes: vec![], lengths: vec![] }
}

/// Reads a list, which the host has made well formed.
pub fn unpack(strings: &Strings) -> impl Iterator<Item = &[u8]> {
    let mut rest = strings.bytes.as_slice();
    strings.lengths.iter().map(move |&length| {
        let string;
        (string, rest) = rest.split_at(length as usize);
        string
    })
}

pub fn push(strings: &mut Strings, string: &[u8]) {
    strings.bytes.extend_from_slice(string);
    strings.lengths.push(string.len() as u32);
}

/// After an error the list is no longer well formed.
pub fn push_json(strings: &mut Strings, value: &impl Serialize) -> serde_json::Result<()> {
    let start = strings.bytes.len();
    serde_json::to_writer(&mut strings.bytes, value)?;
    strings.lengths.push((strings.bytes.len() - start) as u32);
    Ok(())
}

#[cfg(test)]
pub fn from_texts(texts: &[&str]) -> Strings {
    let lengths = texts.iter().map(|text| text.len() as u32).collect();
    Strings { bytes: texts.concat().into(), lengths }
}

#[cfg(test)]
pub fn to_texts(strings: &Strings) -> Vec<&str> {
    unpack(strings).map(|string| str::from_utf8(string).unwrap()).collect()
}
