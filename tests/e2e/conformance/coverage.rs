//! What a case must show to have been worth running.

use super::case::{Case, Output};
use super::oracle::Answer;
use super::random::sides;

#[derive(Clone, Copy, Debug)]
pub enum Feature {
    Output,
    /// A record with a key and a value is dropped, if only from one window or store.
    Late,
    /// An output waits for a later record.
    Held,
    Tombstone,
    /// A session spans several times.
    Merge,
    Match,
    /// Of a record with a key.
    NonMatch,
}

impl Feature {
    pub fn is_in(self, case: &Case, answer: &Answer) -> bool {
        let any = |test: &dyn Fn(&Output) -> bool| answer.outputs.iter().any(test);
        let is_matched = |output: &Output| Some(!sides(&output.value)?.contains(&None));
        match self {
            Self::Output => !answer.outputs.is_empty(),
            Self::Late => answer.dropped.iter().any(|&index| !case.inputs[index].has_nulls()),
            Self::Held => any(&|output| output.timestamp < case.inputs[output.cause].timestamp),
            Self::Tombstone => any(&|output| output.value.is_null()),
            Self::Merge => any(&|output| output.window.is_some_and(|[start, end]| start < end)),
            Self::Match => any(&|output| is_matched(output) == Some(true)),
            Self::NonMatch => {
                any(&|output| output.key.is_some() && is_matched(output) == Some(false))
            }
        }
    }
}
