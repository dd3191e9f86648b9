//! Decodes what an expression passed to a function: JSON, or the typed form that `wit/` describes.

use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, SeqAccess, Visitor};
use serde_json::{Error, Value};

use crate::{Result, json};

const NULL: u8 = 0;
const FALSE: u8 = 1;
const TRUE: u8 = 2;
const INTEGER: u8 = 3;
const FLOAT: u8 = 4;
const TEXT: u8 = 5;
const JSON: u8 = 6;
const ARGUMENTS: u8 = 7;

/// A typed value means what its JSON would, so a `T` that cannot be read from it is read from that JSON.
/// The error of that second attempt names the field at fault.
pub fn decode<T: DeserializeOwned>(value: &[u8]) -> Result<T> {
    let typed = match value {
        [ARGUMENTS, items @ ..] => T::deserialize(Items(items)),
        [NULL..=JSON, ..] => Items(value).next_element().map(|only| only.expect("there is a tag")),
        json => return from_json(json),
    };
    typed.or_else(|_| from_json(&to_json(value)))
}

fn from_json<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    json::decode_unseen(json)
        .map_err(|error| format!("the arguments are not those expected: {error}").into())
}

#[cold]
fn to_json(value: &[u8]) -> Vec<u8> {
    let join = |items| Vec::from_iter(Items(items).map(Item::into_json)).join(&b',');
    match value {
        [ARGUMENTS, items @ ..] => [b"[", &join(items)[..], b"]"].concat(),
        only => join(only),
    }
}

enum Item<'a> {
    Scalar(Value),
    Json(&'a [u8]),
}

impl Item<'_> {
    fn into_json(self) -> Vec<u8> {
        match self {
            Self::Scalar(value) => value.to_string().into(),
            Self::Json(json) => json.into(),
        }
    }
}

/// Typed values that lie back to back. The host has made them well formed.
struct Items<'a>(&'a [u8]);

impl<'a> Items<'a> {
    #[inline]
    fn fixed<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*bytes)
    }

    #[inline]
    fn sized(&mut self) -> Option<&'a [u8]> {
        let length = u32::from_le_bytes(self.fixed()?);
        self.0.split_off(..length as usize)
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Item<'a>;

    #[inline]
    fn next(&mut self) -> Option<Item<'a>> {
        Some(Item::Scalar(match self.fixed()? {
            [NULL] => Value::Null,
            [FALSE] => false.into(),
            [TRUE] => true.into(),
            [INTEGER] => i64::from_le_bytes(self.fixed()?).into(),
            [FLOAT] => f64::from_le_bytes(self.fixed()?).into(),
            [TEXT] => str::from_utf8(self.sized()?).ok()?.into(),
            _ => return self.sized().map(Item::Json),
        }))
    }
}

impl<'de> SeqAccess<'de> for Items<'de> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let decode = |item| match item {
            Item::Scalar(value) => seed.deserialize(value),
            Item::Json(json) => {
                let json = str::from_utf8(json).map_err(de::Error::custom)?;
                let mut json = serde_json::Deserializer::from_str(json);
                let value = seed.deserialize(&mut json)?;
                json.end().map(|()| value)
            }
        };
        self.next().map(decode).transpose()
    }
}

/// Reads the items as an array.
impl<'de> Deserializer<'de> for Items<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Error> {
        let value = visitor.visit_seq(&mut self)?;
        if self.0.is_empty() { Ok(value) } else { Err(de::Error::custom("too many arguments")) }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::fmt::Debug;

    use serde::Deserialize;

    use super::*;

    #[derive(Debug, Deserialize, PartialEq)]
    struct Pair(i64, Option<String>);

    #[derive(Debug, Deserialize, PartialEq)]
    struct Wrapped(Pair);

    #[derive(Debug, Deserialize, PartialEq)]
    struct Named {
        first: f64,
        second: String,
    }

    #[derive(Debug, Deserialize, PartialEq)]
    enum Color {
        Red,
    }

    /// Each typed value with its JSON: single arguments, and then every list of up to two.
    fn samples() -> Vec<(Vec<u8>, String)> {
        let fixed = |tag: u8, bytes: [u8; 8]| [&[tag], &bytes[..]].concat();
        let sized = |tag: u8, text: &str| {
            [&[tag], &(text.len() as u32).to_le_bytes()[..], text.as_bytes()].concat()
        };
        let singles = [
            (vec![NULL], "null"),
            (vec![FALSE], "false"),
            (vec![TRUE], "true"),
            (fixed(INTEGER, 300_i64.to_le_bytes()), "300"),
            (fixed(INTEGER, i64::MIN.to_le_bytes()), "-9223372036854775808"),
            (fixed(FLOAT, 0.1_f64.to_le_bytes()), "0.1"),
            (fixed(FLOAT, 3_f64.to_le_bytes()), "3.0"),
            (sized(TEXT, "Red"), r#""Red""#),
            (sized(TEXT, "\"é"), r#""\"é""#),
            (sized(JSON, "2.50"), "2.50"),
            (sized(JSON, r#"{"1":[2]}"#), r#"{"1":[2]}"#),
        ];
        let mut samples = vec![(vec![ARGUMENTS], "[]".to_owned())];
        for (first, first_json) in &singles {
            samples.push((first.clone(), first_json.to_string()));
            for (second, second_json) in &singles {
                let typed = [&[ARGUMENTS], &first[..], second].concat();
                samples.push((typed, format!("[{first_json},{second_json}]")));
            }
        }
        samples
    }

    #[track_caller]
    fn assert_reads_as_json<T: DeserializeOwned + PartialEq + Debug>() {
        let read = |value: &[u8]| decode::<T>(value).map_err(|error| error.to_string());
        let mut has_fitted = false;
        for (typed, json) in samples() {
            assert_eq!(read(&typed), read(json.as_bytes()), "{json}");
            has_fitted |= read(&typed).is_ok();
        }
        assert!(has_fitted);
    }

    #[test]
    fn a_typed_value_gives_the_value_or_the_error_that_its_json_gives() {
        assert_reads_as_json::<Value>();
        assert_reads_as_json::<()>();
        assert_reads_as_json::<Option<bool>>();
        assert_reads_as_json::<u16>();
        assert_reads_as_json::<i128>();
        assert_reads_as_json::<f32>();
        assert_reads_as_json::<String>();
        assert_reads_as_json::<Color>();
        assert_reads_as_json::<BTreeMap<u8, Vec<u8>>>();
        assert_reads_as_json::<Vec<f64>>();
        assert_reads_as_json::<[u8; 0]>();
        assert_reads_as_json::<(Color, Option<f64>)>();
        assert_reads_as_json::<Option<Pair>>();
        assert_reads_as_json::<Wrapped>();
        assert_reads_as_json::<Named>();
    }

    #[test]
    fn a_surplus_argument_is_refused() {
        assert!(decode::<(bool,)>(&[ARGUMENTS, TRUE]).is_ok());
        assert!(decode::<(bool,)>(&[ARGUMENTS, TRUE, TRUE]).is_err());
    }
}
