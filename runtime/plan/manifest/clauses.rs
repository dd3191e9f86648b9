//! A step's `window`, `emit` and `join` as written, and what they come to.

use std::num::NonZeroU64;

use anyhow::{Context, Error, Result};
use serde::Deserialize;
use toml::Spanned;

use weir_model::diagnostic::Diagnostic;
use weir_model::record::time::Millis;

use crate::topology::operators::{Cadence, Emit, JoinKind, Mode, Trigger};
use crate::topology::windows::{Grid, Windows};
use crate::values::Period;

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
    time: Option<Spanned<Time>>,
    max_length: Option<Spanned<Period>>,
    max_count: Option<Spanned<NonZeroU64>>,
    grace: Option<Spanned<Period>>,
}

#[derive(Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
enum Time {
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
    Results(Emit),
    Every(Millis),
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum EmitWord {
    Changes,
    PerCommit,
    Final,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct EmitTable {
    every: Option<Period>,
    early: Option<Cadence>,
    late: Option<Cadence>,
    on_time: Option<OnTime>,
    mode: Option<Mode>,
}

#[derive(Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
enum OnTime {
    Always,
    IfChanged,
}

/// Refuses a setting that is there.
pub(crate) fn forbid<T>(
    setting: &Option<Spanned<T>>,
    why: &str,
    help: &str,
) -> Result<(), Diagnostic> {
    setting.as_ref().map_or(Ok(()), |setting| Err(Diagnostic::at(setting, why).with_help(help)))
}

pub(crate) fn length(period: &Option<Spanned<Period>>) -> Option<Millis> {
    period.as_ref().map(|period| period.get_ref().millis())
}

pub(crate) fn positive(period: &Spanned<Period>, what: &str) -> Result<Millis, Diagnostic> {
    Some(period.get_ref().millis())
        .filter(|&millis| millis > 0)
        .ok_or_else(|| Diagnostic::at(period, format!("{what} must be at least 1ms")))
}

impl WindowClause {
    /// The windows and their grace.
    pub fn check(clause: &Spanned<Self>) -> Result<(Windows, Millis), Diagnostic> {
        let this = clause.get_ref();
        let windows = match (&this.tumbling, &this.hopping, &this.sliding, &this.session) {
            (Some(size), None, None, None) => this.fixed(size, size)?,
            (None, Some(size), None, None) => {
                let advance = this.advance.as_ref().ok_or_else(|| {
                    Diagnostic::at(size, "hopping windows need an `advance`")
                        .with_help("add how often one starts, such as `advance = \"1m\"`")
                })?;
                this.fixed(size, advance)?
            }
            (None, None, Some(difference), None) => {
                Windows::Sliding { difference: difference.get_ref().millis() }
            }
            (None, None, None, Some(gap)) => Windows::Session {
                gap: positive(gap, "a session's gap")?,
                max_length: length(&this.max_length),
                max_count: this.max_count.as_ref().map(|count| count.get_ref().get()),
            },
            _ => {
                return Err(Diagnostic::at(clause, "a window is of exactly one kind")
                    .with_help("give one of `tumbling`, `hopping`, `sliding` and `session`"));
            }
        };
        let remove = "remove it";
        if this.hopping.is_none() {
            forbid(&this.advance, "only hopping windows have an `advance`", remove)?;
        }
        if !matches!(windows, Windows::Fixed { .. }) {
            let why = "only tumbling and hopping windows have this setting";
            forbid(&this.offset, why, remove)?;
            forbid(&this.unaligned, why, remove)?;
            forbid(&this.time, why, remove)?;
        }
        if !windows.is_session() {
            forbid(&this.max_length, "only sessions have a `max-length`", remove)?;
            forbid(&this.max_count, "only sessions have a `max-count`", remove)?;
        }
        if windows.by_wall_clock() {
            forbid(&this.grace, "no record is late in processing time", remove)?;
        }
        Ok((windows, length(&this.grace).unwrap_or(0)))
    }

    fn fixed(
        &self,
        size: &Spanned<Period>,
        every: &Spanned<Period>,
    ) -> Result<Windows, Diagnostic> {
        let (size, advance) = (positive(size, "a window's size")?, positive(every, "`advance`")?);
        if advance > size {
            return Err(Diagnostic::at(every, "`advance` is longer than the windows").with_help(
                "records between two windows would be lost; make it at most their size",
            ));
        }
        Ok(Windows::Fixed {
            grid: Grid { size, advance, offset: length(&self.offset).unwrap_or(0) % advance },
            unaligned: self.unaligned.as_ref().is_some_and(|unaligned| *unaligned.get_ref()),
            by_wall_clock: self.time.as_ref().is_some_and(|t| *t.get_ref() == Time::Processing),
        })
    }
}

impl JoinClause {
    pub fn kind(&self) -> JoinKind {
        self.kind.as_ref().map(|kind| *kind.get_ref()).unwrap_or_default()
    }

    /// The first of the settings that bound a join in time.
    pub fn bound(&self) -> Option<&Spanned<Period>> {
        self.within.as_ref().or(self.before.as_ref()).or(self.after.as_ref())
    }

    /// How much later than a left record, and than a right one, its match may be.
    pub fn reach(&self) -> [Millis; 2] {
        [&self.after, &self.before].map(|own| length(own).or(length(&self.within)).unwrap_or(0))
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
                    let (always_on_time, mode) =
                        (on_time != Some(OnTime::IfChanged), mode.unwrap_or_default());
                    Ok(Self::Results(Emit::Panes(Trigger { early, late, always_on_time, mode })))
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

impl TryFrom<toml::Value> for Cadence {
    type Error = Error;

    fn try_from(value: toml::Value) -> Result<Self> {
        use toml::Value::{Integer, String};

        let period = |value: &toml::Value| Period::try_from(value.clone()).ok().map(Period::millis);
        let only = value.as_table().filter(|table| table.len() == 1).and_then(|t| t.iter().next());
        let cadence = match only.map_or(("", &value), |(name, value)| (name.as_str(), value)) {
            ("", String(word)) if word == "record" => Some(Self::Count(1)),
            ("" | "count", &Integer(count)) if count > 0 => Some(Self::Count(count as u64)),
            ("" | "delay", delay) => period(delay).map(Self::Delay),
            ("aligned", every) => period(every).filter(|&every| every > 0).map(Self::Aligned),
            _ => None,
        };
        cadence.with_context(|| {
            format!(
                "{value} does not say when a pane goes out; write \"record\", a number of records, \
                 a delay such as \"1m\", or {{ aligned = \"1m\" }}"
            )
        })
    }
}
