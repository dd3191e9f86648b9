//! All that an instance was told, from its start to its failure: enough to run it again anywhere.

mod notes;
mod replay;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

pub(super) use notes::Notes;
pub use replay::Replay;
use weir_model::guest::{Limits, StepConfig};
use weir_model::record::Batch;
use weir_model::record::time::Millis;

use crate::guest_env::Seed;
use crate::imports::TimerKind;
use crate::instance::Inputs;
use crate::strings::{Operation, Strings, Work};

/// It is a stored format, in capsules and in scenarios.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Transcript {
    pub function: String,
    pub config: StepConfig,
    pub limits: Limits,
    pub partition: u32,
    /// The wall clock.
    pub now: Millis,
    #[serde(with = "hex")]
    seed: Seed,
    calls: Vec<Call>,
    /// The entries that it read before it had written them.
    state: Vec<Entry>,
    scans: Vec<Scan>,
    /// What the host answered each time that it set or cancelled a timer.
    timers: Vec<usize>,
    /// A write that the host would not take.
    refused: Option<(Entry, String)>,
    pub error: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Call {
    Records(Vec<Input>),
    EventTimers(Vec<Input>),
    ProcessingTimers(Vec<Input>),
    Fold { accumulators: Vec<Bytes>, values: Vec<Bytes>, steps: Vec<Step> },
    Evaluate(Bytes),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Step(#[serde(with = "crate::bindings::Spelled")] Operation, u32, u32);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Input {
    key: Option<Bytes>,
    value: Option<Bytes>,
    headers: Vec<(Bytes, Option<Bytes>)>,
    timestamp: Millis,
    /// The step's event time.
    #[serde(rename = "clock")]
    watermark: Millis,
    source: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub store: String,
    pub key: Bytes,
    pub value: Option<Bytes>,
}

/// A range whose entries are all in the transcript, as far as `next`.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Scan {
    store: String,
    start: Bytes,
    end: Option<Bytes>,
    next: Option<Bytes>,
}

/// Written as text wherever it is that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Spelling", into = "Spelling")]
pub struct Bytes(pub Vec<u8>);

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "text, or {\"base64\": text}")]
enum Spelling {
    Text(String),
    Other { base64: String },
}

impl Call {
    pub fn process(timers: Option<TimerKind>, inputs: &Inputs<'_>) -> anyhow::Result<Self> {
        let mut records = Batch::default();
        records.extend_checked(inputs.records)?;
        let all = records.iter().zip(inputs.watermarks).zip(inputs.sources);
        let all =
            Vec::from_iter(all.map(|((record, &watermark), &source)| {
                Input {
                    key: record.key.map(Bytes::from),
                    value: record.value.map(Bytes::from),
                    headers: record
                        .headers
                        .iter()
                        .map(|(name, it)| (name.into(), it.map(Bytes::from)))
                        .collect(),
                    timestamp: record.timestamp,
                    watermark,
                    source,
                }
            }));
        Ok(match timers {
            None => Self::Records(all),
            Some(TimerKind::EventTime) => Self::EventTimers(all),
            Some(TimerKind::ProcessingTime) => Self::ProcessingTimers(all),
        })
    }

    pub fn fold(Work { accumulators, values, steps }: &Work) -> Self {
        let all = |strings: &Strings| strings.iter().map(Bytes::from).collect();
        Self::Fold {
            accumulators: all(accumulators),
            values: all(values),
            steps: steps.iter().map(|it| Step(it.0, it.1, it.2)).collect(),
        }
    }
}

impl From<&[u8]> for Bytes {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }
}

impl From<Bytes> for Spelling {
    fn from(Bytes(bytes): Bytes) -> Self {
        String::from_utf8(bytes).map_or_else(
            |it| Self::Other { base64: BASE64_STANDARD.encode(it.as_bytes()) },
            Self::Text,
        )
    }
}

impl TryFrom<Spelling> for Bytes {
    type Error = base64::DecodeError;

    fn try_from(spelling: Spelling) -> Result<Self, Self::Error> {
        match spelling {
            Spelling::Text(text) => Ok(Self(text.into())),
            Spelling::Other { base64 } => BASE64_STANDARD.decode(base64).map(Self),
        }
    }
}

/// The keys and values of a page, in order.
fn entries(page: &crate::Page) -> impl Iterator<Item = [&[u8]; 2]> {
    let mut rest = &page.bytes[..];
    let (pairs, _) = page.lengths.as_chunks::<2>();
    pairs
        .iter()
        .map(move |pair| pair.map(|length| rest.split_off(..length as usize).unwrap_or_default()))
}
