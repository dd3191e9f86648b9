//! Mistakes in a manifest, shown in place with their cure.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use toml::Spanned;

use crate::expr::Mistake;

/// An application that cannot run as written.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

/// A mistake that has not been set beside its text yet.
#[derive(Debug)]
pub(super) struct Problem {
    pub span: Range<usize>,
    message: String,
    cure: Option<String>,
}

impl Problem {
    pub fn at<T>(place: &Spanned<T>, message: impl Into<String>) -> Self {
        Self { span: place.span(), message: message.into(), cure: None }
    }

    pub fn caused<T>(place: &Spanned<T>, error: &anyhow::Error) -> Self {
        Self::at(place, format!("{error:#}"))
    }

    pub fn cure(self, cure: impl Into<String>) -> Self {
        Self { cure: Some(cure.into()), ..self }
    }

    /// Offers the known name that is nearest to a wrong one, or else all of them.
    pub fn suggest<'a>(self, wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known: Vec<_> = known.into_iter().collect();
        match crate::format::nearest(wrong, known.iter().copied()) {
            Some(name) => self.cure(format!("did you mean `{name}`?")),
            None if known.is_empty() => self,
            None => self.cure(format!("the choices are `{}`", known.join("`, `"))),
        }
    }

    pub fn show(&self, path: &str, text: &str) -> Invalid {
        let snippet = Snippet::source(text)
            .path(path)
            .annotation(AnnotationKind::Primary.span(self.span.clone()));
        let report = Level::ERROR
            .no_name()
            .primary_title(&self.message)
            .element(snippet)
            .elements(self.cure.iter().map(|cure| Level::HELP.message(cure)));
        Invalid(Renderer::plain().render(&[report]))
    }
}

impl Invalid {
    /// Shows a mistake in the text of the file at `path`.
    pub fn at(path: &str, text: &str, mistake: Mistake) -> Self {
        Problem::from(mistake).show(path, text)
    }
}

impl From<Mistake> for Problem {
    fn from(Mistake { span, message, cure }: Mistake) -> Self {
        Self { span, message, cure }
    }
}

impl From<toml::de::Error> for Problem {
    fn from(error: toml::de::Error) -> Self {
        let at = Spanned::new(error.span().unwrap_or_default(), ());
        // Serde words these as "unknown field `a`, expected one of `b`, `c`".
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
                    .cure(format!("add `{key} = ...`"))
            }
            _ if error.message().contains("expected newtype variant") => Self::at(
                &at,
                "this choice needs a value",
            )
            .cure(
                "write it as a table, such as { dead-letter = \"TOPIC\" } or { group = \"NAME\" }",
            ),
            _ => Self::at(&at, error.message()),
        }
    }
}
