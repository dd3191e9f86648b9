//! Keeps each application's latest log lines: its guests', and Weir's own about it.
//!
//! All that is done for an application is done within its span, which carries its [`Ring`].

use std::collections::VecDeque;
use std::fmt::Debug;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tracing::field::Field;
use tracing::{Event, Span, Subscriber};
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, Registry};
use utoipa::ToSchema;

use weir_model::record::time::{self, Millis};

use super::AppId;

const RING_BYTES: usize = 256 << 10;
const MAX_MESSAGE_BYTES: usize = 16 << 10;

/// What a line costs beside its message.
const LINE_BYTES: usize = 160;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Line {
    pub time: Millis,
    pub level: String,
    /// Whose guest wrote it. None if Weir did.
    pub step: Option<String>,
    pub partition: Option<u32>,
    pub message: String,
}

pub struct Ring {
    /// Tells it from those of other nodes, and of this one before it was restarted.
    pub id: String,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    lines: VecDeque<Line>,
    /// The number of the first.
    first: u64,
    bytes: usize,
}

/// The `tracing` layer that fills rings.
pub struct Tap;

impl Ring {
    /// With the span whose events it gets.
    pub(super) fn open(id: &AppId) -> (Arc<Self>, Span) {
        let own = uuid::Uuid::new_v4().simple().to_string()[..12].to_owned();
        let ring = Arc::new(Self { id: own, held: Mutex::default() });
        let span = tracing::error_span!(parent: None, "app", name = %id);
        span.with_subscriber(|(span, dispatch)| {
            dispatch.downcast_ref::<Registry>()?.span(span)?.extensions_mut().insert(ring.clone());
            Some(())
        });
        (ring, span)
    }

    /// The lines from a number on, how many of those are gone, and the number after them.
    pub fn since(&self, number: u64) -> (Vec<Line>, u64, u64) {
        let Held { lines, first, .. } = &*self.held.lock();
        let later =
            lines.iter().skip(number.saturating_sub(*first).try_into().unwrap_or(usize::MAX));
        (later.cloned().collect(), first.saturating_sub(number), first + lines.len() as u64)
    }

    fn push(&self, line: Line) {
        let held = &mut *self.held.lock();
        held.bytes += LINE_BYTES + line.message.len();
        held.lines.push_back(line);
        while held.bytes > RING_BYTES
            && let Some(oldest) = held.lines.pop_front()
        {
            (held.first, held.bytes) =
                (held.first + 1, held.bytes - LINE_BYTES - oldest.message.len());
        }
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Tap {
    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut spans = context.event_scope(event).into_iter().flatten();
        if let Some(ring) = spans.find_map(|span| span.extensions().get::<Arc<Ring>>().cloned()) {
            let level = event.metadata().level().as_str().to_lowercase();
            let mut line = Line { time: time::now(), level, ..Line::default() };
            event.record(&mut line);
            ring.push(line);
        }
    }
}

impl tracing::field::Visit for Line {
    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() == "step" {
            self.step = Some(value.to_owned());
        }
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        if field.name() == "partition" {
            self.partition = value.try_into().ok();
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        if field.name() == "message" {
            let message = format!("{value:?}");
            self.message = message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned();
        }
    }
}
