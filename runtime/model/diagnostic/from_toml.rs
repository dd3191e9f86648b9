//! Rewords the errors of the TOML parser, and of serde behind it, for the author of a manifest.

use toml::Spanned;

use super::Diagnostic;

impl From<toml::de::Error> for Diagnostic {
    fn from(error: toml::de::Error) -> Self {
        let at = Spanned::new(error.span().unwrap_or_default(), ());
        // Serde words its errors as "unknown field `a`, expected one of `b`, `c`".
        let mut names = error.message().split('`').skip(1).step_by(2);
        match (error.message().split(" `").next(), names.next()) {
            (Some("unknown field"), Some(key)) => {
                Self::at(&at, format!("unknown key `{key}`")).suggest(key, names)
            }
            (Some("unknown variant"), Some(value)) => {
                Self::at(&at, format!("unknown value `{value}`")).suggest(value, names)
            }
            (Some("missing field"), Some(key)) => {
                Self::at(&at, format!("the key `{key}` is missing"))
                    .with_help(format!("add `{key} = ...`"))
            }
            _ if error.message().contains("expected newtype variant") => Self::at(
                &at,
                "this choice needs a value",
            )
            .with_help(
                "write it as a table, such as { dead-letter = \"TOPIC\" } or { group = \"NAME\" }",
            ),
            _ => Self::at(&at, error.message()),
        }
    }
}
