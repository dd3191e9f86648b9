//! What is wrong with an expression, found before any record is read.

use std::ops::Range;

use crate::format::{Name, nearest};

/// How many names a cure lists.
const MAX_LISTED: usize = 30;

/// An expression that cannot run. The span is that of its [`Text`](super::Text).
#[derive(Clone, Debug, PartialEq)]
pub struct Mistake {
    pub span: Range<usize>,
    pub message: String,
    pub cure: Option<String>,
}

impl Mistake {
    pub fn new(message: impl Into<String>) -> Self {
        Self { span: 0..0, message: message.into(), cure: None }
    }

    pub fn unsupported(what: impl std::fmt::Display) -> Self {
        Self::new(format!("{what} is not supported"))
    }

    pub fn cure(self, cure: impl Into<String>) -> Self {
        Self { cure: Some(cure.into()), ..self }
    }

    pub fn at(self, span: &Range<usize>) -> Self {
        Self { span: span.clone(), ..self }
    }
}

/// An error reads "cause; cure".
impl From<anyhow::Error> for Mistake {
    fn from(error: anyhow::Error) -> Self {
        let message = format!("{error:#}");
        match message.rsplit_once("; ") {
            Some((cause, cure)) => Self::new(cause).cure(cure),
            None => Self::new(message),
        }
    }
}

/// Offers the name that is nearest to a wrong one, or else lists them.
pub fn suggest(wrong: &str, names: &[&str]) -> String {
    let spell = |name: &str| crate::format::excerpt(&Name(name).to_string());
    match nearest(wrong, names.iter().copied()) {
        Some(near) => format!("did you mean {}?", spell(near)),
        None if names.is_empty() => "there are no fields".into(),
        None => {
            let listed: Vec<_> = names.iter().take(MAX_LISTED).map(|name| spell(name)).collect();
            let more = if names.len() > MAX_LISTED { ", …" } else { "" };
            format!("the fields there are {}{more}", listed.join(", "))
        }
    }
}
