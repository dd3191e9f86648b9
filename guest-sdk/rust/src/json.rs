//! JSON decoding whose errors name the field at fault.

use serde::Deserialize;
use serde_json::Deserializer;

pub fn decode<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, String> {
    // Checking the whole text once is much quicker than checking each name and string in it.
    match str::from_utf8(json).map(serde_json::from_str) {
        Ok(Ok(value)) => Ok(value),
        _ => decode_tracking_path(json),
    }
}

/// For JSON that the user never sees as text, so that a position in it would mislead.
pub fn decode_unseen<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, String> {
    decode(json).map_err(|error| match error.rsplit_once(" at line ") {
        Some((cause, position)) if position.contains(" column ") => cause.into(),
        _ => error,
    })
}

pub fn decode_config<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, String> {
    decode_unseen(json.as_bytes()).map_err(|error| format!("invalid config: {error}"))
}

/// Decodes again, this time paying to track the path. This succeeds if all that is wrong is a string that is not
/// UTF-8, in a field that `T` does not have.
#[cold]
fn decode_tracking_path<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, String> {
    let mut deserializer = Deserializer::from_slice(json);
    match serde_path_to_error::deserialize(&mut deserializer) {
        Ok(value) => deserializer.end().map(|()| value).map_err(|error| error.to_string()),
        Err(error) if error.inner().is_data() && error.path().iter().len() > 0 => {
            Err(format!("field `{}`: {}", error.path(), error.inner()))
        }
        Err(error) => Err(error.inner().to_string()),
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
    fn text_that_is_not_utf_8_matters_only_where_it_is_read() {
        assert!(decode::<Config>(b"{\"limits\":[],\"other\":\"\xff\"}").is_ok());
        assert!(decode::<String>(b"\"\xff\"").unwrap_err().contains("unicode"));
    }

    #[test]
    fn bad_syntax_gives_its_position() {
        assert_eq!(decode::<u8>(b"1 2").unwrap_err(), "trailing characters at line 1 column 3");
    }
}
