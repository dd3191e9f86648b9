//! `LIKE` and regular expressions. Both run on the `regex` crate, which never backtracks.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, ensure};
use regex::{Captures, Regex, RegexBuilder};

use super::Value;
use super::functions::collections::texts;
use super::functions::text::{check_length, slice};
use crate::diagnostic::excerpt;

const MAX_PATTERN_BYTES: usize = 16 << 10;
const MAX_COMPILED_BYTES: usize = 4 << 20;

/// For all the constant patterns of one application, which are kept for as long as its plan.
const BUDGET_BYTES: usize = 32 << 20;

thread_local! {
    /// What is left of that, while a plan is being made.
    static BUDGET: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Has the constant patterns that `work` compiles share one budget.
pub fn with_pattern_budget<T>(work: impl FnOnce() -> T) -> T {
    BUDGET.set(Some(BUDGET_BYTES));
    let made = work();
    BUDGET.set(None);
    made
}

/// An operation whose arguments are the text, the pattern, and perhaps one more.
#[derive(Clone, Copy, Debug)]
pub enum Matching {
    Like { ignores_case: bool, escape: Option<char> },
    Test,
    Extract,
    ExtractAll,
    Split,
    Replace,
}

impl Matching {
    /// A compiled pattern does not tell its size, so it counts as the least limit that it fits in.
    pub fn compile_constant(self, pattern: &str) -> Result<Regex> {
        let within = |bytes| self.compile_within(pattern, bytes).map(|regex| (regex, bytes));
        let (regex, bytes) = within(16 << 10)
            .or_else(|_| within(256 << 10))
            .or_else(|_| within(MAX_COMPILED_BYTES))?;
        if let Some(left) = BUDGET.get() {
            ensure!(
                bytes <= left,
                "the application's patterns together are too large once compiled; use fewer, or repeat less in them"
            );
            BUDGET.set(Some(left - bytes));
        }
        Ok(regex)
    }

    pub fn compile(self, pattern: &str) -> Result<Regex> {
        self.compile_within(pattern, MAX_COMPILED_BYTES)
    }

    fn compile_within(self, pattern: &str, bytes: usize) -> Result<Regex> {
        let shown = || excerpt(pattern);
        ensure!(
            pattern.len() <= MAX_PATTERN_BYTES,
            "the pattern {} is over the limit of {} KiB; shorten it",
            shown(),
            MAX_PATTERN_BYTES >> 10
        );
        let source = match self {
            Self::Like { ignores_case, escape } => like(pattern, ignores_case, escape)?.into(),
            _ => Cow::Borrowed(pattern),
        };
        RegexBuilder::new(&source).size_limit(bytes).build().map_err(|error| {
            if let regex::Error::Syntax(drawing) = error {
                let cause = drawing.rsplit("error: ").next().unwrap_or_default();
                return anyhow!("the regular expression {} is not valid: {cause}", shown());
            }
            anyhow!("the pattern {} is too large once compiled; repeat less in it", shown())
        })
    }

    /// No argument is null.
    pub fn apply<'a>(self, regex: &Regex, args: &mut [Value<'a>]) -> Result<Value<'a>> {
        let text = args[0].as_str()?;
        match self {
            Self::Like { .. } | Self::Test => Ok(Value::Bool(regex.is_match(text))),
            Self::Extract => {
                let found = match args.get(2).map_or(Ok(0), |number| group(regex, number))? {
                    0 => regex.find(text),
                    group => regex.captures(text).and_then(|groups| groups.get(group)),
                };
                let range = found.map(|found| found.range());
                range.map_or(Ok(Value::Null), |range| slice(args[0].take(), |all| &all[range]))
            }
            Self::ExtractAll => {
                let group = args.get(2).map_or(Ok(0), |number| group(regex, number))?;
                texts(
                    regex
                        .captures_iter(text)
                        .filter_map(|groups| Some(groups.get(group)?.as_str())),
                )
            }
            Self::Split => texts(regex.split(text)),
            Self::Replace => Ok(Value::Text(replace(regex, text, args[2].as_str()?)?.into())),
        }
    }
}

/// Checks that the expression has a group with this number.
pub fn group(regex: &Regex, number: &Value) -> Result<usize> {
    let number = number.to_i64()?;
    usize::try_from(number).ok().filter(|&group| group < regex.captures_len()).with_context(|| {
        format!("{} has no group {number}; 0 is the whole match", excerpt(regex.as_str()))
    })
}

fn replace(regex: &Regex, text: &str, replacement: &str) -> Result<String> {
    let references = replacement.matches('$').count();
    // The crate would take `$1x` for a group named `1x`.
    static NUMBERED: LazyLock<Result<Regex, regex::Error>> =
        LazyLock::new(|| Regex::new(r"\$(\$|[0-9]+)"));
    let braced =
        |it: &Captures| if &it[1] == "$" { "$$".into() } else { format!("${{{}}}", &it[1]) };
    let replacement = &NUMBERED.as_ref().map_err(Clone::clone)?.replace_all(replacement, braced);
    let (mut out, mut done) = (String::new(), 0);
    for groups in regex.captures_iter(text) {
        let found = groups.get_match();
        // Before expanding, since each reference may repeat the whole match.
        check_length(references.saturating_mul(found.len()))?;
        out.push_str(&text[done..found.start()]);
        groups.expand(replacement, &mut out);
        check_length(out.len())?;
        done = found.end();
    }
    check_length(out.len() + text.len() - done)?;
    Ok(out + &text[done..])
}

fn like(pattern: &str, ignores_case: bool, escape: Option<char>) -> Result<String> {
    let mut source = String::from(if ignores_case { "(?si)^" } else { "(?s)^" });
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        let plain = match character {
            _ if Some(character) == escape => characters.next().with_context(|| {
                format!("the pattern {} ends in its escape character; double it", excerpt(pattern))
            })?,
            '%' | '_' => {
                source.push_str(if character == '%' { ".*" } else { "." });
                continue;
            }
            plain => plain,
        };
        source.push_str(&regex::escape(plain.encode_utf8(&mut [0; 4])));
    }
    Ok(source + "$")
}
