//! Shows a diagnostic in the SQL text.

use weir_model::diagnostic::Diagnostic;

use super::ast::Span;
use crate::Invalid;

/// Renders a diagnostic. Its span is narrowed to the word that its message is about, and its help is reworded
/// if it was written for the authors of manifests.
pub fn render(path: &str, text: &str, mut diagnostic: Diagnostic) -> Invalid {
    if let Some(span) = narrowed_span(text, &diagnostic) {
        diagnostic.span = span;
    }
    diagnostic.help = diagnostic.help.as_deref().map(help_for_sql);
    Invalid::at(path, text, diagnostic)
}

/// Finds the subject of the message as a whole word within the diagnostic's span. The subject is the first
/// name in backticks, or else the feature that is not supported.
fn narrowed_span(text: &str, diagnostic: &Diagnostic) -> Option<Span> {
    let subject = diagnostic.message.split('`').nth(1).or(match &*diagnostic.message {
        "a subquery is not supported" => Some("SELECT"),
        "a lambda is not supported" => Some("=>"),
        other => other.strip_suffix(" is not supported"),
    });
    let subject = subject.filter(|subject| !subject.is_empty())?.to_ascii_uppercase();
    let spanned = text[diagnostic.span.clone()].to_ascii_uppercase();
    let is_word_part = |character: char| character.is_alphanumeric() || character == '_';
    let (offset, _) = spanned.match_indices(&subject).find(|(at, _)| {
        !spanned[..*at].ends_with(is_word_part)
            && !spanned[at + subject.len()..].starts_with(is_word_part)
    })?;
    let start = diagnostic.span.start + offset;
    Some(start..start + subject.len())
}

fn help_for_sql(help: &str) -> String {
    match help {
        "join another step instead" => "create a stream or a table from it, and join that".into(),
        "give the step a `window`" => "use WINDOW with GROUP BY".into(),
        _ if help.starts_with("the component has") => {
            "docs/expressions.md lists the functions".into()
        }
        _ => help.replace("an earlier step", "an earlier query"),
    }
}
