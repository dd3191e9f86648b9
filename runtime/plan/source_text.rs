//! What a user wrote, for showing mistakes in.

use std::ops::Range;

use crate::invalid::Invalid;
use weir_model::diagnostic::Diagnostic;

#[derive(Clone, Debug)]
pub struct Written {
    /// It only labels errors.
    pub path: String,
    pub text: String,
    /// If the manifest was made from this text: where each of its lines starts, in order, and what
    /// that line was made from.
    pub places: Vec<(usize, Range<usize>)>,
}

impl Written {
    pub(super) fn show(&self, mut diagnostic: Diagnostic) -> Invalid {
        if let Some((_, place)) =
            self.places.iter().rfind(|(start, _)| *start <= diagnostic.span.start)
        {
            diagnostic.span = place.clone();
        }
        Invalid::at(&self.path, &self.text, diagnostic)
    }
}
