//! What a standalone run is asked to reset, as by `--reset` and `--watermark`.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use weir_model::record::time::Millis;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resets {
    /// The steps whose state starts empty.
    pub steps: BTreeSet<String>,
    /// The time to set watermarks back to.
    pub watermark: Option<Millis>,
}

impl Resets {
    /// Returns the resets that are not in `other`.
    pub(super) fn without(&self, other: &Self) -> Self {
        Self {
            steps: &self.steps - &other.steps,
            watermark: self.watermark.filter(|_| self.watermark != other.watermark),
        }
    }

    /// Logs the resets that are `applied`, and says so if any of the requested resets, `self`, is left out.
    pub(super) fn report(&self, applied: &Self) {
        for step in &applied.steps {
            tracing::info!("step `{step}` is reset, and starts empty");
        }
        if let Some(time) = applied.watermark {
            tracing::info!("watermarks are set back to {time}");
        }
        if self != applied {
            tracing::info!(
                "a reset that the last run was given too is not made again; to repeat it, first run without it"
            );
        }
    }
}
