//! What is wrong with a manifest, a script or an expression, found before any record is read.
//!
//! [`Diagnostic`] is the error, and `from_toml` makes one from a parser's error. `spelling` finds the name that
//! was probably meant, `text` prepares a user's text for parsing and quoting, and `testing` asserts on messages.

mod from_toml;
mod spelling;
#[cfg(any(test, feature = "testing"))]
mod testing;
mod text;

use std::ops::Range;

use toml::Spanned;

pub use spelling::{nearest, suggest_field};
#[cfg(any(test, feature = "testing"))]
pub use testing::assert_refused;
pub use text::{excerpt, with_line_feeds};

/// An error in what a user wrote, with its place in that text and advice on mending it.
#[derive(Clone, Debug, PartialEq)]
pub struct Diagnostic {
    pub span: Range<usize>,
    pub message: String,
    pub help: Option<String>,
}

impl Diagnostic {
    pub fn new(message: impl Into<String>) -> Self {
        Self { span: 0..0, message: message.into(), help: None }
    }

    pub fn unsupported(what: impl std::fmt::Display) -> Self {
        Self::new(format!("{what} is not supported"))
    }

    pub fn with_help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    pub fn with_span(self, span: &Range<usize>) -> Self {
        Self { span: span.clone(), ..self }
    }

    /// Points at a key or a value of a manifest.
    pub fn at<T>(place: &Spanned<T>, message: impl Into<String>) -> Self {
        Self::new(message).with_span(&place.span())
    }

    /// Points at a key or a value of a manifest, with an error and its causes as the message.
    pub fn from_error_at<T>(place: &Spanned<T>, error: &anyhow::Error) -> Self {
        Self::at(place, format!("{error:#}"))
    }

    /// Adds help that offers the known name nearest to a wrong one, or else lists all the known names.
    pub fn suggest<'a>(self, wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known: Vec<_> = known.into_iter().collect();
        match nearest(wrong, known.iter().copied()) {
            Some(name) => self.with_help(format!("did you mean `{name}`?")),
            None if known.is_empty() => self,
            None => self.with_help(format!("the choices are `{}`", known.join("`, `"))),
        }
    }
}

/// Weir's error messages read "cause; help", so the text after the last semicolon becomes the help.
impl From<anyhow::Error> for Diagnostic {
    fn from(error: anyhow::Error) -> Self {
        let message = format!("{error:#}");
        match message.rsplit_once("; ") {
            Some((cause, help)) => Self::new(cause).with_help(help),
            None => Self::new(message),
        }
    }
}
