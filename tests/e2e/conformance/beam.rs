//! Beam's windows and triggers in Weir's terms.

use serde::Deserialize;

#[derive(Clone, Deserialize)]
pub struct BeamSum {
    window: Window,
    trigger: Trigger,
    allowed_lateness: i64,
    mode: String,
    empty_on_time_pane: bool,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Window {
    Fixed { size: i64 },
    Session { gap: i64 },
}

#[derive(Clone, Copy, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Trigger {
    Count { n: u32 },
    Watermark { early: Option<Firing>, late: Option<Firing> },
}

#[derive(Clone, Copy, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Firing {
    Count { n: u32 },
    Delay { ms: i64 },
    Aligned { ms: i64 },
}

impl BeamSum {
    /// The step's `window`. Beam's sessions merge below the gap, Weir's at it.
    pub fn window(&self) -> String {
        let (kind, length) = match self.window {
            Window::Fixed { size } => ("tumbling", size),
            Window::Session { gap } => ("session", gap - 1),
        };
        format!("{{ {kind} = '{length}ms', grace = '{}ms' }}", self.allowed_lateness)
    }

    /// The step's `emit`. A bare count trigger takes no notice of the watermark.
    pub fn emit(&self) -> String {
        let (early, late, empty_on_time_pane) = match self.trigger {
            Trigger::Count { n } => (Some(Firing::Count { n }), Some(Firing::Count { n }), false),
            Trigger::Watermark { early, late } => (early, late, self.empty_on_time_pane),
        };
        let parts = [
            early.map(|firing| format!("early = {}", firing.toml())),
            late.map(|firing| format!("late = {}", firing.toml())),
            (!empty_on_time_pane).then(|| "on-time = 'if-changed'".to_owned()),
            Some(format!("mode = '{}'", self.mode)),
        ];
        format!("{{ {} }}", Vec::from_iter(parts.into_iter().flatten()).join(", "))
    }

    /// A pane's window and timestamp by Kafka's bounds: a session ends at its last record.
    pub fn rebound(&self, window: &mut [i64; 2], timestamp: &mut Option<i64>) {
        if let Window::Session { gap } = self.window {
            window[1] -= gap;
            *timestamp = timestamp.map(|timestamp| timestamp + 1 - gap);
        }
    }
}

impl Firing {
    fn toml(self) -> String {
        match self {
            Self::Count { n: 1 } => "'record'".to_owned(),
            Self::Count { n } => n.to_string(),
            Self::Delay { ms } => format!("'{ms}ms'"),
            Self::Aligned { ms } => format!("{{ aligned = '{ms}ms' }}"),
        }
    }
}
