//! An open scalar function: turns the host's lists into one call a value.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::bindings::types::Strings;
use crate::{Result, arguments, strings};

pub fn call<T: DeserializeOwned, U: Serialize>(
    function: fn(T) -> Result<U>,
    values: &Strings,
) -> Result<Strings> {
    let mut results = strings::empty();
    for value in strings::unpack(values) {
        push_result(&mut results, &function(arguments::decode(value)?)?)?;
    }
    Ok(results)
}

pub fn push_result(results: &mut Strings, result: &impl Serialize) -> Result {
    strings::push_json(results, result)
        .map_err(|error| format!("the result cannot be written as JSON: {error}").into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::strings::{from_texts, to_texts};

    fn repeat((text, times): (Option<String>, usize)) -> Result<Option<String>> {
        if times > 9 {
            crate::bail!("{times} is too many");
        }
        Ok(text.map(|text| text.repeat(times)))
    }

    fn failure(value: &str) -> String {
        call(repeat, &from_texts(&[r#"["a",1]"#, value])).unwrap_err().to_string()
    }

    #[test]
    fn gives_one_result_for_each_value() {
        let results = call(repeat, &from_texts(&[r#"["ab",2]"#, "[null,1]"])).unwrap();
        assert_eq!(to_texts(&results), [r#""abab""#, "null"]);
    }

    #[test]
    fn passes_on_an_error() {
        assert_eq!(failure(r#"["a",10]"#), "10 is too many");
    }

    #[test]
    fn names_the_argument_that_does_not_fit() {
        assert_eq!(
            failure(r#"["a",true]"#),
            "the arguments are not those expected: \
             field `[1]`: invalid type: boolean `true`, expected usize"
        );
    }
}
