//! Turns a [`Diagnostic`] into the error that the user reads, with the faulty line quoted.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use toml::Spanned;

use weir_model::diagnostic::Diagnostic;

/// The error for an application that cannot run as written.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

impl Invalid {
    /// Renders a diagnostic whose span lies in `text`, which is the content of the file at `path`.
    pub fn at(path: &str, text: &str, diagnostic: Diagnostic) -> Self {
        let Diagnostic { span, message, help } = diagnostic;
        let snippet =
            Snippet::source(text).path(path).annotation(AnnotationKind::Primary.span(span));
        let report = Level::ERROR
            .no_name()
            .primary_title(message)
            .element(snippet)
            .elements(help.map(|help| Level::HELP.message(help)));
        Self(Renderer::plain().render(&[report]))
    }
}

/// The file that the user wrote: a manifest, or the SQL that a manifest was generated from.
#[derive(Clone, Debug)]
pub struct SourceText {
    /// The file's name in error messages. The file is never opened.
    pub path: String,
    pub text: String,
    /// For each line of a generated manifest, in order: the offset at which the line starts, and the span
    /// of `text` that it was generated from. Empty if `text` is the manifest itself.
    pub source_map: Vec<(usize, Range<usize>)>,
}

impl SourceText {
    /// Renders a diagnostic whose span lies in the manifest, at the matching place in the user's text.
    pub(crate) fn render(&self, mut diagnostic: Diagnostic) -> Invalid {
        if let Some((_, origin)) =
            self.source_map.iter().rfind(|(line_start, _)| *line_start <= diagnostic.span.start)
        {
            diagnostic.span = origin.clone();
        }
        Invalid::at(&self.path, &self.text, diagnostic)
    }
}

/// Fails with a diagnostic at `setting` if the manifest sets it.
pub(crate) fn forbid<T>(
    setting: &Option<Spanned<T>>,
    why: &str,
    help: &str,
) -> Result<(), Diagnostic> {
    match setting {
        Some(setting) => Err(Diagnostic::at(setting, why).with_help(help)),
        None => Ok(()),
    }
}
