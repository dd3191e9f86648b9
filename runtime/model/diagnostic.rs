//! What is wrong with a manifest, a script or an expression, found before any record is read.

use std::ops::Range;

use toml::Spanned;

use crate::fields::Name;

/// How many names a cure lists.
const MAX_LISTED: usize = 30;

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

    pub fn caused<T>(place: &Spanned<T>, error: &anyhow::Error) -> Self {
        Self::at(place, format!("{error:#}"))
    }

    /// Offers the known name that is nearest to a wrong one, or else all of them.
    pub fn suggest<'a>(self, wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known: Vec<_> = known.into_iter().collect();
        match nearest(wrong, known.iter().copied()) {
            Some(name) => self.with_help(format!("did you mean `{name}`?")),
            None if known.is_empty() => self,
            None => self.with_help(format!("the choices are `{}`", known.join("`, `"))),
        }
    }
}

/// An error reads "cause; cure".
impl From<anyhow::Error> for Diagnostic {
    fn from(error: anyhow::Error) -> Self {
        let message = format!("{error:#}");
        match message.rsplit_once("; ") {
            Some((cause, help)) => Self::new(cause).with_help(help),
            None => Self::new(message),
        }
    }
}

/// Offers the name that is nearest to a wrong one, or else lists them.
pub fn suggest(wrong: &str, names: &[&str]) -> String {
    let spell = |name: &str| self::excerpt(&Name(name).to_string());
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

/// For the parsers of SQL and Protobuf, in which only a line feed ends a comment.
pub fn with_line_feeds(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// The start of some input, in backticks and safe to show on a terminal.
pub fn excerpt(text: &str) -> String {
    const MAX_CHARS: usize = 60;
    let mut shown = String::from("`");
    for (count, character) in text.chars().enumerate() {
        match character {
            _ if count == MAX_CHARS => return shown + "…`",
            control if control.is_control() => shown.extend(control.escape_debug()),
            plain => shown.push(plain),
        }
    }
    shown + "`"
}

/// The name that `wanted` is most likely a slip for.
pub fn nearest<'a>(wanted: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let wanted = wanted.to_lowercase();
    // Comparing takes the product of the lengths, and a name may be megabytes long.
    let comparable = names.into_iter().filter(|name| name.len() <= 2 * wanted.len() + 8);
    comparable
        .map(|name| (strsim::jaro_winkler(&wanted, &name.to_lowercase()), name))
        .filter(|(likeness, _)| *likeness > 0.85)
        .min_by_key(|(likeness, name)| {
            (strsim::osa_distance(&wanted, &name.to_lowercase()), (-1e6 * likeness) as i64)
        })
        .map(|(_, name)| name)
}

/// Asserts that a result is an error whose message holds each of the phrases.
#[cfg(any(test, feature = "testing"))]
#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: anyhow::Result<T>, phrases: &[&str]) {
    let message = format!("{:#}", result.expect_err(&format!("expected {phrases:?}")));
    for phrase in phrases {
        assert!(message.contains(phrase), "no {phrase:?} in: {message}");
    }
}

impl From<toml::de::Error> for Diagnostic {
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
