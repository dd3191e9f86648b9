//! A step's `window`, `emit` and `join` as written, and their conversion to the plan's settings.

use std::num::NonZeroU64;

use serde::Deserialize;
use toml::Spanned;

use weir_model::diagnostic::Diagnostic;
use weir_model::record::time::Millis;

use crate::diagnostics::forbid;
use crate::topology::operators::{AccumulationMode, Cadence, Emit, JoinKind, Retention, Trigger};
use crate::topology::windows::{WindowGrid, Windows};
use crate::values::{Period, optional_millis, positive_millis};

#[derive(Debug, Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "kebab-case",
    expecting = "a table such as { tumbling = \"1h\", grace = \"10m\" }"
)]
pub(crate) struct WindowClause {
    tumbling: Option<Spanned<Period>>,
    hopping: Option<Spanned<Period>>,
    sliding: Option<Spanned<Period>>,
    session: Option<Spanned<Period>>,
    advance: Option<Spanned<Period>>,
    offset: Option<Spanned<Period>>,
    unaligned: Option<Spanned<bool>>,
    time: Option<Spanned<TimeDomain>>,
    max_length: Option<Spanned<Period>>,
    max_count: Option<Spanned<NonZeroU64>>,
    grace: Option<Spanned<Period>>,
}

#[derive(Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
enum TimeDomain {
    Event,
    Processing,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { with = \"zones\", type = \"left\" }")]
pub(crate) struct JoinClause {
    pub with: Spanned<String>,
    #[serde(rename = "type")]
    pub kind: Option<Spanned<JoinKind>>,
    pub on: Option<Spanned<String>>,
    within: Option<Spanned<Period>>,
    before: Option<Spanned<Period>>,
    after: Option<Spanned<Period>>,
    pub grace: Option<Spanned<Period>>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum EmitClause {
    /// When an aggregate emits its results.
    Results(Emit),
    /// A rate limit, which any step can have.
    Every(Millis),
}

/// An `emit` that is written as a string.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum EmitWord {
    Changes,
    PerCommit,
    Final,
}

/// An `emit` that is written as a table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct EmitTable {
    every: Option<Period>,
    early: Option<Cadence>,
    late: Option<Cadence>,
    on_time: Option<OnTime>,
    mode: Option<AccumulationMode>,
}

#[derive(Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
enum OnTime {
    Always,
    IfChanged,
}

/// Checks the `ttl` and `history` of a table or a step, and converts them.
pub(crate) fn retention(
    ttl: &Option<Spanned<Period>>,
    history: &Option<Spanned<Period>>,
) -> Result<Retention, Diagnostic> {
    let ttl = ttl.as_ref().map(|ttl| positive_millis(ttl, "a time to live")).transpose()?;
    Ok(Retention { ttl, history: optional_millis(history) })
}

impl WindowClause {
    /// Checks the clause, and returns the windows and their grace.
    pub fn check(clause: &Spanned<Self>) -> Result<(Windows, Millis), Diagnostic> {
        let window = clause.get_ref();
        let windows = match (&window.tumbling, &window.hopping, &window.sliding, &window.session) {
            (Some(size), None, None, None) => window.fixed_windows(size, size)?,
            (None, Some(size), None, None) => {
                let advance = window.advance.as_ref().ok_or_else(|| {
                    Diagnostic::at(size, "hopping windows need an `advance`")
                        .with_help("add how often one starts, such as `advance = \"1m\"`")
                })?;
                window.fixed_windows(size, advance)?
            }
            (None, None, Some(difference), None) => {
                Windows::Sliding { difference: difference.get_ref().millis() }
            }
            (None, None, None, Some(gap)) => Windows::Session {
                gap: positive_millis(gap, "a session's gap")?,
                max_length: optional_millis(&window.max_length),
                max_count: window.max_count.as_ref().map(|count| count.get_ref().get()),
            },
            _ => {
                return Err(Diagnostic::at(clause, "a window is of exactly one kind")
                    .with_help("give one of `tumbling`, `hopping`, `sliding` and `session`"));
            }
        };
        let remove = "remove it";
        if window.hopping.is_none() {
            forbid(&window.advance, "only hopping windows have an `advance`", remove)?;
        }
        if !matches!(windows, Windows::Fixed { .. }) {
            let why = "only tumbling and hopping windows have this setting";
            forbid(&window.offset, why, remove)?;
            forbid(&window.unaligned, why, remove)?;
            forbid(&window.time, why, remove)?;
        }
        if !windows.is_session() {
            forbid(&window.max_length, "only sessions have a `max-length`", remove)?;
            forbid(&window.max_count, "only sessions have a `max-count`", remove)?;
        }
        if windows.by_wall_clock() {
            forbid(&window.grace, "no record is late in processing time", remove)?;
        }
        Ok((windows, optional_millis(&window.grace).unwrap_or(0)))
    }

    fn fixed_windows(
        &self,
        size: &Spanned<Period>,
        every: &Spanned<Period>,
    ) -> Result<Windows, Diagnostic> {
        let size = positive_millis(size, "a window's size")?;
        let advance = positive_millis(every, "`advance`")?;
        if advance > size {
            return Err(Diagnostic::at(every, "`advance` is longer than the windows").with_help(
                "records between two windows would be lost; make it at most their size",
            ));
        }
        Ok(Windows::Fixed {
            grid: WindowGrid {
                size,
                advance,
                offset: optional_millis(&self.offset).unwrap_or(0) % advance,
            },
            unaligned: self.unaligned.as_ref().is_some_and(|unaligned| *unaligned.get_ref()),
            by_wall_clock: self
                .time
                .as_ref()
                .is_some_and(|time| *time.get_ref() == TimeDomain::Processing),
        })
    }
}

impl JoinClause {
    pub fn kind(&self) -> JoinKind {
        self.kind.as_ref().map(|kind| *kind.get_ref()).unwrap_or_default()
    }

    /// The first of `within`, `before` and `after` that is set.
    pub fn time_bound(&self) -> Option<&Spanned<Period>> {
        self.within.as_ref().or(self.before.as_ref()).or(self.after.as_ref())
    }

    /// How much later than a left record its match may be, and how much later than a right record.
    pub fn time_bounds(&self) -> [Millis; 2] {
        [&self.after, &self.before]
            .map(|bound| optional_millis(bound).or(optional_millis(&self.within)).unwrap_or(0))
    }
}

impl<'de> Deserialize<'de> for EmitClause {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let read = |value: toml::Value| {
            if !value.is_table() {
                return Ok(Self::Results(match value.try_into()? {
                    EmitWord::Changes => Emit::Changes,
                    EmitWord::PerCommit => Emit::PerCommit,
                    EmitWord::Final => Emit::Final,
                }));
            }
            match value.try_into()? {
                EmitTable { every: None, early, late, on_time, mode } => {
                    let always_on_time = on_time != Some(OnTime::IfChanged);
                    let mode = mode.unwrap_or_default();
                    Ok(Self::Results(Emit::Triggered(Trigger {
                        early,
                        late,
                        always_on_time,
                        mode,
                    })))
                }
                EmitTable {
                    every: Some(every),
                    early: None,
                    late: None,
                    on_time: None,
                    mode: None,
                } if every.millis() > 0 => Ok(Self::Every(every.millis())),
                _ => Err(serde::de::Error::custom("`every` stands alone, and is at least 1ms")),
            }
        };
        read(toml::Value::deserialize(deserializer)?)
            .map_err(|error: toml::de::Error| serde::de::Error::custom(error.message()))
    }
}
