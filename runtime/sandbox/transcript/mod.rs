//! A transcript is all that an instance was given, from its start to its failure. That is enough to run the
//! failure again anywhere.
//!
//! This file has the stored format. `recorder.rs` makes a transcript, and `replay.rs` runs one.

mod recorder;
mod replay;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use weir_model::guest::{Limits, StepConfig};
use weir_model::record::time::Millis;
use weir_model::record::{Batch, Strings};

use crate::host::TimerKind;
use crate::inputs::Inputs;
use crate::seed::Seed;
use crate::strings::{AggregatorWork, Operation};

pub(super) use self::recorder::TranscriptRecorder;
pub use self::replay::ReplayOutcome;

/// One instance's calls, and the host's answers to it. This format is stored in capsules and scenarios.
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
    /// The entries that the guest read before it had written them.
    state: Vec<StoreEntry>,
    scans: Vec<RecordedScan>,
    /// What the host answered each time that the guest set or cancelled a timer.
    timers: Vec<usize>,
    /// The guest's last write, if the host refused it, with the host's reason.
    refused: Option<(StoreEntry, String)>,
    /// The error with which the instance failed.
    pub error: String,
}

/// One call into the guest.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Call {
    Records(Vec<RecordedInput>),
    EventTimers(Vec<RecordedInput>),
    ProcessingTimers(Vec<RecordedInput>),
    Fold { accumulators: Vec<Bytes>, values: Vec<Bytes>, steps: Vec<FoldOperation> },
    Evaluate(Bytes),
}

/// An item of [`AggregatorWork::steps`](crate::AggregatorWork::steps).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct FoldOperation(
    #[serde(with = "crate::bindings::OperationDef")] Operation,
    u32,
    u32,
);

/// A record or a timer that a processor was given.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct RecordedInput {
    key: Option<Bytes>,
    value: Option<Bytes>,
    headers: Vec<(Bytes, Option<Bytes>)>,
    timestamp: Millis,
    #[serde(rename = "clock")]
    watermark: Millis,
    source: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoreEntry {
    pub store: String,
    pub key: Bytes,
    pub value: Option<Bytes>,
}

/// A range of keys that the guest scanned. The transcript has all the range's entries, as far as `next`.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct RecordedScan {
    store: String,
    start: Bytes,
    end: Option<Bytes>,
    next: Option<Bytes>,
}

/// Bytes that are stored as text if they are UTF-8, and otherwise as base64.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "EncodedBytes", into = "EncodedBytes")]
pub struct Bytes(pub Vec<u8>);

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "text, or {\"base64\": text}")]
enum EncodedBytes {
    Text(String),
    Other { base64: String },
}

impl Call {
    pub fn process(timers: Option<TimerKind>, inputs: &Inputs<'_>) -> anyhow::Result<Self> {
        let mut records = Batch::default();
        records.extend_checked(inputs.records)?;
        let mut recorded = Vec::new();
        for ((record, &watermark), &source) in
            records.iter().zip(inputs.watermarks).zip(inputs.sources)
        {
            let headers =
                record.headers.iter().map(|(name, value)| (name.into(), value.map(Bytes::from)));
            recorded.push(RecordedInput {
                key: record.key.map(Bytes::from),
                value: record.value.map(Bytes::from),
                headers: headers.collect(),
                timestamp: record.timestamp,
                watermark,
                source,
            });
        }
        Ok(match timers {
            None => Self::Records(recorded),
            Some(TimerKind::EventTime) => Self::EventTimers(recorded),
            Some(TimerKind::ProcessingTime) => Self::ProcessingTimers(recorded),
        })
    }

    pub fn fold(AggregatorWork { accumulators, values, steps }: &AggregatorWork) -> Self {
        let copy = |strings: &Strings| strings.iter().map(Bytes::from).collect();
        Self::Fold {
            accumulators: copy(accumulators),
            values: copy(values),
            steps: steps
                .iter()
                .map(|&(operation, target, operand)| FoldOperation(operation, target, operand))
                .collect(),
        }
    }
}

impl From<&[u8]> for Bytes {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }
}

impl From<Bytes> for EncodedBytes {
    fn from(Bytes(bytes): Bytes) -> Self {
        match String::from_utf8(bytes) {
            Ok(text) => Self::Text(text),
            Err(error) => Self::Other { base64: BASE64_STANDARD.encode(error.as_bytes()) },
        }
    }
}

impl TryFrom<EncodedBytes> for Bytes {
    type Error = base64::DecodeError;

    fn try_from(encoded: EncodedBytes) -> Result<Self, Self::Error> {
        match encoded {
            EncodedBytes::Text(text) => Ok(Self(text.into())),
            EncodedBytes::Other { base64 } => BASE64_STANDARD.decode(base64).map(Self),
        }
    }
}
