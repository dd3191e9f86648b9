//! Keeps each application's latest log lines: those of its guests, and Weir's own lines about it.
//!
//! All work for an application is done within the application's `tracing` span, which carries its
//! [`LogBuffer`]. A `tracing` layer copies each event into the buffer of the span that the event is in.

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

const BUFFER_BYTES: usize = 256 << 10;
const MAX_MESSAGE_BYTES: usize = 16 << 10;

/// What a line takes in memory beside its message.
const LINE_OVERHEAD_BYTES: usize = 160;

const BUFFER_ID_CHARS: usize = 12;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Line {
    pub time: Millis,
    pub level: String,
    /// The step whose guest wrote the line. Null if Weir wrote it.
    pub step: Option<String>,
    pub partition: Option<u32>,
    pub message: String,
}

/// A ring buffer of one application's log lines. Lines are numbered from 0, in the order of their arrival.
pub struct LogBuffer {
    /// Tells this buffer from those of other nodes, and from this node's buffer before a restart.
    pub id: String,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    lines: VecDeque<Line>,
    /// The number of the oldest line that is still kept.
    first_number: u64,
    bytes: usize,
}

/// The result of [`LogBuffer::since`].
pub struct NewLines {
    pub lines: Vec<Line>,
    /// How many of the lines that were asked for are no longer kept.
    pub missed: u64,
    /// The number that the next line will have.
    pub next_number: u64,
}

/// The `tracing` layer that fills the log buffers.
pub struct LogCaptureLayer;

impl LogBuffer {
    /// Creates a buffer, and the span whose events go to it.
    pub(super) fn open(app: &AppId) -> (Arc<Self>, Span) {
        let id = uuid::Uuid::new_v4().simple().to_string()[..BUFFER_ID_CHARS].to_owned();
        let buffer = Arc::new(Self { id, contents: Mutex::default() });
        let span = tracing::error_span!(parent: None, "app", name = %app);
        span.with_subscriber(|(span_id, dispatch)| {
            if let Some(span) = dispatch.downcast_ref::<Registry>().and_then(|it| it.span(span_id))
            {
                span.extensions_mut().insert(buffer.clone());
            }
        });
        (buffer, span)
    }

    /// The lines from line `number` on.
    pub fn since(&self, number: u64) -> NewLines {
        let Contents { lines, first_number, .. } = &*self.contents.lock();
        let skipped = number.saturating_sub(*first_number).try_into().unwrap_or(usize::MAX);
        NewLines {
            lines: lines.iter().skip(skipped).cloned().collect(),
            missed: first_number.saturating_sub(number),
            next_number: first_number + lines.len() as u64,
        }
    }

    fn push(&self, line: Line) {
        let contents = &mut *self.contents.lock();
        contents.bytes += LINE_OVERHEAD_BYTES + line.message.len();
        contents.lines.push_back(line);
        while contents.bytes > BUFFER_BYTES
            && let Some(oldest) = contents.lines.pop_front()
        {
            contents.first_number += 1;
            contents.bytes -= LINE_OVERHEAD_BYTES + oldest.message.len();
        }
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for LogCaptureLayer {
    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut spans = context.event_scope(event).into_iter().flatten();
        if let Some(buffer) =
            spans.find_map(|span| span.extensions().get::<Arc<LogBuffer>>().cloned())
        {
            let level = event.metadata().level().as_str().to_lowercase();
            let mut line = Line { time: time::now(), level, ..Line::default() };
            event.record(&mut line);
            buffer.push(line);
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
