//! `LIKE` and regular expressions. Both run on the `regex` crate, which never backtracks.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, ensure};
use regex::{Captures, Regex, RegexBuilder};

use super::Value;
use super::functions::collections::text_array;
use super::functions::text::{check_length, slice};
use crate::diagnostic::excerpt;

const MAX_PATTERN_BYTES: usize = 16 << 10;
const MAX_COMPILED_BYTES: usize = 4 << 20;

/// Size limits that a constant pattern is tried under before [`MAX_COMPILED_BYTES`], to estimate its size.
const SMALL_COMPILED_BYTES: usize = 16 << 10;
const MEDIUM_COMPILED_BYTES: usize = 256 << 10;

/// The limit on all the compiled constant patterns of one application, which live as long as its plan.
const BUDGET_BYTES: usize = 32 << 20;

thread_local! {
    /// The part of [`BUDGET_BYTES`] that is still unused, or `None` if no plan is being made.
    static BUDGET: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Runs `work`, and makes all the constant patterns that it compiles share one budget.
pub fn with_pattern_budget<T>(work: impl FnOnce() -> T) -> T {
    BUDGET.set(Some(BUDGET_BYTES));
    let result = work();
    BUDGET.set(None);
    result
}

/// An operation whose arguments are a text, a pattern, and perhaps a group number or a replacement.
#[derive(Clone, Copy, Debug)]
pub enum Matching {
    Like {
        ignores_case: bool,
        escape: Option<char>,
    },
    /// `regexp_like`.
    Test,
    Extract,
    ExtractAll,
    Split,
    Replace,
}

impl Matching {
    /// Compiles a constant pattern and charges it to the budget. A compiled pattern does not report its size,
    /// so the charge is the smallest limit under which the pattern compiles.
    pub fn compile_constant(self, pattern: &str) -> Result<Regex> {
        let within = |bytes| self.compile_within(pattern, bytes).map(|regex| (regex, bytes));
        let (regex, bytes) = within(SMALL_COMPILED_BYTES)
            .or_else(|_| within(MEDIUM_COMPILED_BYTES))
            .or_else(|_| within(MAX_COMPILED_BYTES))?;
        if let Some(remaining) = BUDGET.get() {
            ensure!(
                bytes <= remaining,
                "the application's patterns together are too large once compiled; use fewer, or repeat less in them"
            );
            BUDGET.set(Some(remaining - bytes));
        }
        Ok(regex)
    }

    pub fn compile(self, pattern: &str) -> Result<Regex> {
        self.compile_within(pattern, MAX_COMPILED_BYTES)
    }

    fn compile_within(self, pattern: &str, bytes: usize) -> Result<Regex> {
        let quoted = || excerpt(pattern);
        ensure!(
            pattern.len() <= MAX_PATTERN_BYTES,
            "the pattern {} is over the limit of {} KiB; shorten it",
            quoted(),
            MAX_PATTERN_BYTES >> 10
        );
        let source = match self {
            Self::Like { ignores_case, escape } => {
                like_to_regex(pattern, ignores_case, escape)?.into()
            }
            _ => Cow::Borrowed(pattern),
        };
        RegexBuilder::new(&source).size_limit(bytes).build().map_err(|error| {
            if let regex::Error::Syntax(report) = error {
                let cause = report.rsplit_once("error: ").map_or(&*report, |(_, cause)| cause);
                return anyhow!("the regular expression {} is not valid: {cause}", quoted());
            }
            anyhow!("the pattern {} is too large once compiled; repeat less in it", quoted())
        })
    }

    /// Applies the operation with its compiled pattern. No argument may be null.
    pub fn apply<'a>(self, regex: &Regex, args: &mut [Value<'a>]) -> Result<Value<'a>> {
        let text = args[0].as_str()?;
        match self {
            Self::Like { .. } | Self::Test => Ok(Value::Bool(regex.is_match(text))),
            Self::Extract => {
                let found = match args.get(2).map_or(Ok(0), |number| group_index(regex, number))? {
                    0 => regex.find(text),
                    group => regex.captures(text).and_then(|groups| groups.get(group)),
                };
                let range = found.map(|found| found.range());
                range.map_or(Ok(Value::Null), |range| slice(args[0].take(), |all| &all[range]))
            }
            Self::ExtractAll => {
                let group = args.get(2).map_or(Ok(0), |number| group_index(regex, number))?;
                text_array(
                    regex
                        .captures_iter(text)
                        .filter_map(|groups| Some(groups.get(group)?.as_str())),
                )
            }
            Self::Split => text_array(regex.split(text)),
            Self::Replace => Ok(Value::Text(replace(regex, text, args[2].as_str()?)?.into())),
        }
    }
}

/// Converts a group number to an index. Fails if the regular expression has no such group.
pub fn group_index(regex: &Regex, number: &Value) -> Result<usize> {
    let number = number.to_i64()?;
    usize::try_from(number).ok().filter(|&group| group < regex.captures_len()).with_context(|| {
        format!("{} has no group {number}; 0 is the whole match", excerpt(regex.as_str()))
    })
}

fn replace(regex: &Regex, text: &str, replacement: &str) -> Result<String> {
    let references = replacement.matches('$').count();
    // The `regex` crate would take `$1x` for a group named `1x`, so `$1` is rewritten as `${1}`.
    static NUMBERED: LazyLock<Result<Regex, regex::Error>> =
        LazyLock::new(|| Regex::new(r"\$(\$|[0-9]+)"));
    let braced = |reference: &Captures| {
        if &reference[1] == "$" { "$$".into() } else { format!("${{{}}}", &reference[1]) }
    };
    let replacement = &NUMBERED.as_ref().map_err(Clone::clone)?.replace_all(replacement, braced);
    let mut out = String::new();
    let mut copied = 0;
    for groups in regex.captures_iter(text) {
        let found = groups.get_match();
        // The length is checked before expanding too, since each reference may repeat the whole match.
        check_length(references.saturating_mul(found.len()))?;
        out.push_str(&text[copied..found.start()]);
        groups.expand(replacement, &mut out);
        check_length(out.len())?;
        copied = found.end();
    }
    check_length(out.len() + text.len() - copied)?;
    Ok(out + &text[copied..])
}

fn like_to_regex(pattern: &str, ignores_case: bool, escape: Option<char>) -> Result<String> {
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
