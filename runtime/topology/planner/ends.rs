//! Where records enter the graph and leave it: sources, tables, seeds and sinks.

use std::sync::Arc;

use toml::Spanned;

use super::pipe::{Kind, Pipe, Placement};
use super::{Named, Owner, Planner, text};
use crate::expr::{Parts, Projection, Shape};
use crate::format::{Extractor, Field, Format};
use crate::record::time::Millis;
use crate::topology::clauses::{length, positive};
use crate::topology::graph::Stream;
use crate::topology::manifest;
use crate::topology::operations::{KeyFormat, NodeKind, Retention, Sink, SinkFeed};
use crate::topology::plan::{Input, InputKind, Reading, Role, Source, Start};
use crate::topology::problem::Problem;
use crate::topology::values::{Name, Period};

const DEFAULT_IDLE: Millis = 30_000;

impl Planner<'_> {
    pub(super) fn input(
        &mut self,
        name: &Spanned<Name>,
        settings: &manifest::Source,
    ) -> Result<Named, Problem> {
        let owner = self.owner(name, &name.get_ref().0, settings.on_error.as_ref(), None);
        let is_table = self.document.table.contains_key(name);
        let source = Source {
            reading: reading(settings)?,
            spelling: format!(
                "{:?} {:?}",
                Vec::from_iter(
                    settings.key.iter().flat_map(|key| key.iter()).map(Spanned::get_ref)
                ),
                settings.time.as_ref().map(Spanned::get_ref)
            ),
            watermark_delay: settings.watermark_delay.map_or(0, Period::millis),
            max_future: settings.max_future.map(Period::millis),
            idle: settings.idle.or(self.document.idle).map_or(DEFAULT_IDLE, Period::millis),
            start: settings.start.as_ref().map(|start| start.get_ref().clone()).unwrap_or_default(),
            is_table,
            ..plain_source(settings.format)
        };
        let role = match &settings.preload {
            Some(preload) if *preload.get_ref() => Role::Preloaded,
            _ if is_table => Role::Table,
            _ => Role::Stream,
        };
        let mut input = self.topic_input(&owner, &settings.topic.get_ref().0, role, source);
        input.idle_lag =
            settings.advance_when_idle.unwrap_or(self.document.advance_when_idle).then_some(0);
        if settings.is_global() {
            self.globals.push(input);
            return Ok(Named::Global(self.globals.len() - 1));
        }
        let mut pipe = self.enter(input);
        if settings.time.is_some() {
            pipe.timed_by.clear();
        }
        if settings.key.is_some() || settings.repartition {
            pipe = pipe.rekeyed();
        }
        if is_table {
            let partitions = pipe.partitions;
            let keyed = self.keyed(&owner, "", pipe, partitions)?;
            let retention = retention(&settings.ttl, &settings.history)?;
            pipe = self.store(Pipe { retention, ..keyed }, true);
        }
        Ok(Named::Pipe(pipe.into()))
    }

    /// The records that fill a store.
    pub(super) fn seed(&mut self, owner: &Owner, topic: &str) -> Pipe {
        let idle = self.document.idle.map_or(DEFAULT_IDLE, Period::millis);
        let source = Source { idle, ..plain_source(Format::Json) };
        self.enter(self.topic_input(owner, topic, Role::Preloaded, source))
    }

    fn topic_input(&self, owner: &Owner, topic: &str, role: Role, source: Source) -> Input {
        Input {
            name: owner.name.clone(),
            topic: topic.to_owned(),
            partitions: (self.partitions)(topic),
            on_error: owner.on_error.clone(),
            role,
            holds_back: Vec::new(),
            idle_lag: None,
            kind: InputKind::Source(source),
        }
    }

    fn enter(&mut self, input: Input) -> Pipe {
        let (format, delay) = input
            .source()
            .map(|source| (source.format, source.watermark_delay))
            .unwrap_or_default();
        let port = self.add_input(input.clone());
        Pipe {
            ports: vec![port],
            kind: Kind::Stream,
            shape: Shape::Opaque(format),
            windows: None,
            partitions: input.partitions,
            placement: Placement::Keyed { sources: vec![port.vertex], by_weir: false },
            fan_out: 1,
            trusted: Vec::new(),
            timed_by: vec![port.vertex],
            preloaded: input.role == Role::Preloaded,
            idle_lag: input.idle_lag.map(|_| delay),
            retention: Retention::default(),
            store: (input.name, String::new()),
        }
    }

    /// Adds all that writes to the user's topics, so that those nodes come last.
    pub(super) fn sinks(&mut self, reads: &[Vec<Stream>]) -> Result<(), Problem> {
        for ((name, sink), from) in self.document.sink.iter().zip(reads) {
            let key_format =
                sink.key_format.as_ref().map(|format| *format.get_ref()).unwrap_or_default();
            let (mut pipes, mut feeds) = (Vec::new(), Vec::new());
            for (&stream, name) in from.iter().zip(sink.from.iter()) {
                let pipe = self.read(stream, name)?;
                if let Some(format) = &sink.key_format
                    && key_format != KeyFormat::Text
                    && pipe.windows.is_none()
                {
                    return Err(Problem::at(
                        format,
                        format!("`{name}` has no window to put in its keys"),
                    )
                    .cure("remove this"));
                }
                let (retractions, windows) = (sink.retractions, pipe.windows);
                feeds.push(SinkFeed { retractions, key_format, windows, is_late: false });
                pipes.push(pipe);
            }
            let owner = self.owner(name, &name.get_ref().0, None, None);
            let Some(pipe) = pipes.into_iter().reduce(Pipe::merge) else { continue };
            let format = sink.format.unwrap_or(pipe.format());
            self.sink(&owner, pipe, Sink { topic: sink.topic.get_ref().0.clone(), format, feeds });
        }
        for (owner, pipe, topic) in std::mem::take(&mut self.late) {
            let feeds = vec![SinkFeed { retractions: true, is_late: true, ..SinkFeed::default() }];
            let format = pipe.format();
            self.sink(&owner, pipe, Sink { topic, format, feeds });
        }
        Ok(())
    }

    fn sink(&mut self, owner: &Owner, pipe: Pipe, sink: Sink) {
        let written = self.add(owner, pipe, NodeKind::Sink(sink));
        self.writer(&written).outputs = 0;
    }
}

pub(super) fn retention(
    ttl: &Option<Spanned<Period>>,
    history: &Option<Spanned<Period>>,
) -> Result<Retention, Problem> {
    let ttl = ttl.as_ref().map(|ttl| positive(ttl, "a time to live")).transpose()?;
    Ok(Retention { ttl, history: length(history) })
}

fn plain_source(format: Format) -> Source {
    Source {
        format,
        reading: None,
        spelling: String::new(),
        watermark_delay: 0,
        max_future: None,
        idle: DEFAULT_IDLE,
        start: Start::Earliest,
        is_table: false,
        timestamps_needed_by: None,
        joined: None,
    }
}

fn reading(source: &manifest::Source) -> Result<Option<Reading>, Problem> {
    let keys = Vec::from_iter(source.key.iter().flat_map(|key| key.iter()));
    if keys.is_empty() && source.time.is_none() {
        return Ok(None);
    }
    let parts = Parts {
        key: keys.iter().map(|key| text(key)).collect(),
        time: source.time.as_ref().map(text),
        ..Parts::default()
    };
    let projection = Projection::compile(parts, &Shape::Opaque(source.format), &[])?;
    let field =
        |text: Option<&Spanned<String>>| text.map(|text| Field::parse(text.get_ref())).transpose();
    Ok(Some(match (field(keys.first().copied()), field(source.time.as_ref())) {
        (Ok(key), Ok(time)) if keys.len() < 2 => Reading::Fields(Extractor::new(key, time)),
        _ => Reading::Expressions(Arc::new(projection)),
    }))
}
