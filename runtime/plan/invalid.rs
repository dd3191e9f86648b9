//! The error for an application that cannot run as written.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use weir_model::diagnostic::Diagnostic;

/// An application that cannot run as written.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

impl Invalid {
    /// Shows a diagnostic in place, in the text of the file at `path`.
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
