//! JSON decoding whose errors name the field at fault.

use serde::Deserialize;
use serde_json::Deserializer;

pub fn decode<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, String> {
    serde_json::from_slice(json).map_err(|error| explain::<T>(json, &error))
}

/// For JSON that the user never sees as text, so that a position in it would mislead.
pub fn decode_unseen<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, String> {
    serde_json::from_slice(json).map_err(|error| {
        let position = format!(" at line {} column {}", error.line(), error.column());
        explain::<T>(json, &error).trim_end_matches(&position).into()
    })
}

pub fn decode_config<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, String> {
    decode_unseen(json.as_bytes()).map_err(|error| format!("invalid config: {error}"))
}

/// Decodes again, this time paying to track the path.
#[cold]
fn explain<'a, T: Deserialize<'a>>(json: &'a [u8], error: &serde_json::Error) -> String {
    match serde_path_to_error::deserialize::<_, T>(&mut Deserializer::from_slice(json)) {
        Err(tracked) if error.is_data() && tracked.path().iter().len() > 0 => {
            format!("field `{}`: {error}", tracked.path())
        }
        _ => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, serde::Deserialize)]
    struct Config {
        #[expect(dead_code)]
        limits: Vec<u8>,
    }

    #[test]
    fn a_bad_config_names_the_field() {
        let message = |json| decode_config::<Config>(json).unwrap_err();
        assert_eq!(message("{}"), "invalid config: missing field `limits`");
        assert_eq!(
            message(r#"{"limits":[1,"two"]}"#),
            r#"invalid config: field `limits[1]`: invalid type: string "two", expected u8"#
        );
    }

    #[test]
    fn a_float_comes_back_as_it_was_written() {
        for float in (1..1000).map(|n| f64::from(n).sqrt()) {
            assert_eq!(decode::<f64>(&serde_json::to_vec(&float).unwrap()), Ok(float));
        }
    }

    #[test]
    fn bad_syntax_gives_its_position() {
        assert_eq!(decode::<u8>(b"1 2").unwrap_err(), "trailing characters at line 1 column 3");
    }
}
