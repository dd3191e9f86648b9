//! What a shadow has found, as users are told.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::coverage::Coverage;

/// The most examples for each place.
const MAX_EXAMPLES: usize = 100;

/// The most that is shown of a key, a value or an error.
const MAX_EXAMPLE_BYTES: usize = 500;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct ShadowReport {
    /// How many tasks have had work since the shadow began.
    pub tasks: u64,
    /// The source records that have been compared, with all that they sent through repartitions.
    pub records: u64,
    /// The source records that the live version has read, and that are not yet wholly compared.
    #[serde(default)]
    pub pending_records: u64,
    /// The steps that hold results back from what the candidate changes, and have sent none yet.
    #[serde(default)]
    pub waiting_steps: Vec<String>,
    /// The live version's records for topics and repartitions that have been compared.
    pub outputs: u64,
    pub live_failures: u64,
    pub candidate_failures: u64,
    /// The CPU time that the live version's steps took on the batches that were compared.
    pub live_cpu_seconds: f64,
    /// The CPU time that the candidate's steps took on the batches that were compared.
    pub candidate_cpu_seconds: f64,
    pub differences: Vec<Differences>,
    /// Why the shadow gave up, if it has.
    pub stopped: Option<String>,
    /// The offsets that have been compared. Only nodes give this to each other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub coverage: Option<Coverage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    /// Only one version failed, or their `on-error` policies differ.
    Failure,
    Output,
    State,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Differences {
    pub subject: Subject,
    /// A topic, a store or a step, in words.
    pub place: String,
    pub count: u64,
    /// The first difference of each key, for up to 100 keys.
    pub examples: Vec<Example>,
}

/// Each version's value or error for one key. It is null for a version that has none.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Example {
    pub key: Option<String>,
    pub live: Option<String>,
    pub candidate: Option<String>,
}

/// The start of some bytes: as text, or else with escapes.
pub fn clip(bytes: &[u8]) -> String {
    let text: String = match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => bytes.escape_ascii().take(2 * MAX_EXAMPLE_BYTES).map(char::from).collect(),
    };
    let kept = &text[..text.floor_char_boundary(MAX_EXAMPLE_BYTES)];
    if kept.len() < text.len() { format!("{kept}…") } else { text }
}

impl Example {
    pub(super) fn new(key: Option<&[u8]>, [live, candidate]: [Option<String>; 2]) -> Self {
        Self { key: key.map(clip), live, candidate }
    }
}

impl Differences {
    /// Keeps an example if there is room for it, and its key has none yet.
    fn add_example(&mut self, example: impl FnOnce() -> Example) {
        if self.examples.len() >= MAX_EXAMPLES {
            return;
        }
        let example = example();
        if self.examples.iter().all(|known| known.key != example.key) {
            self.examples.push(example);
        }
    }
}

impl ShadowReport {
    /// The entry for a subject and a place, which is added if need be. Entries are kept in that order.
    fn differences_at(&mut self, subject: Subject, place: &str) -> &mut Differences {
        let compare = |entry: &Differences| (entry.subject, &*entry.place).cmp(&(subject, place));
        let index = match self.differences.binary_search_by(compare) {
            Ok(index) => index,
            Err(index) => {
                let entry =
                    Differences { subject, place: place.into(), count: 0, examples: Vec::new() };
                self.differences.insert(index, entry);
                index
            }
        };
        &mut self.differences[index]
    }

    /// Counts one difference. `example` is called only if there is room for another example.
    pub(super) fn add_difference(
        &mut self,
        subject: Subject,
        place: &str,
        example: impl FnOnce() -> Example,
    ) {
        let differences = self.differences_at(subject, place);
        differences.count += 1;
        differences.add_example(example);
    }

    /// Adds what another task or node has found. Records are counted later, from the coverage.
    pub fn merge(&mut self, other: Self) {
        if let Some(coverage) = other.coverage {
            self.coverage.get_or_insert_default().merge(coverage);
        }
        self.tasks += other.tasks;
        self.outputs += other.outputs;
        self.live_failures += other.live_failures;
        self.candidate_failures += other.candidate_failures;
        self.live_cpu_seconds += other.live_cpu_seconds;
        self.candidate_cpu_seconds += other.candidate_cpu_seconds;
        self.stopped = self.stopped.take().or(other.stopped);
        for Differences { subject, place, count, examples } in other.differences {
            let own = self.differences_at(subject, &place);
            own.count += count;
            for example in examples {
                own.add_example(|| example);
            }
        }
    }
}
