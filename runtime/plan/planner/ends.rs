//! Where records enter the graph and leave it: sources, tables, seeds and sinks.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use toml::Spanned;

use weir_model::codec::{Encoding, TopicCoding};
use weir_model::diagnostic::Diagnostic;
use weir_model::expr::{Parts, Projection, Shape};
use weir_model::fields::{Extractor, Field, TimeUnit};
use weir_model::guest::Function;
use weir_model::record::time::Millis;
use weir_model::types::Format;

use super::guests::codec_guest;
use super::pipe::{Kind, Pipe, Placement};
use super::{Named, Owner, Planner, text};
use crate::manifest::clauses::{forbid, length, positive};
use crate::manifest::document;
use crate::manifest::graph::Stream;
use crate::manifest::topic_formats::KeyFormatName;
use crate::topology::operators::{KeyFormat, OperatorKind, Retention, Sink, SinkFeed};
use crate::topology::windows::Windows;
use crate::topology::{Input, InputKind, Reading, Role, Source, Start};
use crate::values::{Name, Period};

const DEFAULT_IDLE: Millis = 30_000;

impl Planner<'_> {
    pub(super) fn input<'f>(
        &mut self,
        name: &Spanned<Name>,
        settings: &document::Source,
        functions: impl Fn(&str) -> &'f [Function],
    ) -> Result<Named, Diagnostic> {
        let owner = self.owner(name, &name.get_ref().0, settings.on_error.as_ref(), None);
        let (is_table, end) =
            (self.document.table.contains_key(name), self.document.end_of_source(name, settings));
        if let Some(format) = &settings.key_format
            && let KeyFormatName::Windowed(_) = format.get_ref()
        {
            return Err(Diagnostic::at(format, "such a key does not say how long its window is")
                .with_help(
                    "write `windowed-keys = \"1m\"`, with the windows' size, or `\"session\"`",
                ));
        }
        let windows = settings.windowed_keys.as_ref().map(|windows| *windows.get_ref());
        let coding = end.coding(Encoding::Json, windows, self.schemas)?;
        let (keys, shape) =
            (Vec::from_iter(settings.key.iter().flat_map(|key| key.iter())), shape(&coding));
        let is_scattered =
            settings.repartition || self.app_version.scattered.contains(&coding.topic);
        let keeps_keys = coding.keeps_keys() && keys.is_empty() && !is_scattered;
        check_time(settings)?;
        let (time, time_unit) = settings.event_time().unzip();
        let time = time.as_ref().map(|time| (time, time_unit.flatten()));
        let mut spelling = format!(
            "{:?} {:?}",
            Vec::from_iter(keys.iter().map(|key| key.get_ref())),
            time.map(|(time, _)| time.get_ref())
        );
        spelling.extend(time_unit.flatten().map(|unit| format!(" {unit:?}")));
        if !coding.is_plain() {
            spelling += &hex::encode(Sha256::digest(format!("{coding:?}")));
        }
        let source = Source {
            guest: codec_guest(self.document, &end, functions)?,
            reading: reading(&keys, time, &shape)?,
            keying: reading(&keys, None, &shape)?,
            spelling,
            watermark_delay: settings
                .watermark_delay
                .or(self.document.watermark_delay)
                .map_or(0, Period::millis),
            max_future: settings.max_future.or(self.document.max_future).map(Period::millis),
            idle: settings.idle.or(self.document.idle).map_or(DEFAULT_IDLE, Period::millis),
            start: settings.start.as_ref().map(|start| start.get_ref().clone()).unwrap_or_default(),
            is_table,
            is_copartitioned: settings.copartitioned,
            ..plain_source(coding)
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
        pipe.windows = windows.map(Windows::of_keys);
        if !keeps_keys {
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
        let source = Source { idle, ..plain_source(TopicCoding::new(topic, Encoding::Json)) };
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
            kind: InputKind::Source(source.into()),
        }
    }

    fn enter(&mut self, input: Input) -> Pipe {
        let delay = input.source().map_or(0, |source| source.watermark_delay);
        let port = self.add_input(input.clone());
        Pipe {
            ports: vec![port],
            kind: Kind::Stream,
            shape: input
                .source()
                .map_or(Shape::Opaque(Format::Json), |source| shape(&source.coding)),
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
    pub(super) fn sinks<'f>(
        &mut self,
        reads: &[Vec<Stream>],
        functions: impl Fn(&str) -> &'f [Function],
    ) -> Result<(), Diagnostic> {
        let (document, mut sinks) = (self.document, Vec::new());
        for ((name, sink), from) in document.sink.iter().zip(reads) {
            let from = from.iter().zip(sink.from.iter());
            let pipes = from
                .map(|(&stream, name)| self.read(stream, name))
                .collect::<Result<Vec<_>, _>>()?;
            let feeds =
                pipes.iter().zip(sink.from.iter()).map(|(pipe, name)| feed(sink, pipe, name));
            let feeds = feeds.collect::<Result<_, _>>()?;
            let Some(all) = pipes.iter().cloned().reduce(Pipe::merge) else { continue };
            let end = document.end_of_sink(name, sink);
            let windows =
                all.windows.filter(|_| sink.windowed_keys.as_ref().is_some_and(|it| *it.get_ref()));
            let coding = Arc::new(end.coding(
                all.format().into(),
                windows.map(Windows::in_keys),
                self.schemas,
            )?);
            let owner = self.owner(
                name,
                &name.get_ref().0,
                sink.on_error.as_ref(),
                codec_guest(document, &end, &functions)?,
            );
            let stamp = || Parts {
                time: sink.time.as_ref().map(text),
                time_unit: sink.time_unit,
                ..Parts::default()
            };
            let pipes = pipes.into_iter().map(|pipe| self.transform(&owner, pipe, stamp(), false));
            let pipes = pipes.collect::<Result<Vec<_>, _>>()?;
            let encoded = pipes.into_iter().map(|pipe| {
                let encode = OperatorKind::Encode { coding: coding.clone(), format: pipe.format() };
                if coding.is_plain() { pipe } else { self.add(&owner, pipe, encode) }
            });
            let pipe = encoded.reduce(Pipe::merge).unwrap_or(all);
            let (topic, is_compacted) = (coding.topic.clone(), sink.compact);
            sinks.push((
                Owner { guest: None, ..owner },
                pipe,
                Sink { topic, coding, is_compacted, feeds },
            ));
        }
        for (owner, pipe, topic) in std::mem::take(&mut self.late) {
            let feeds = vec![SinkFeed { retractions: true, is_late: true, ..SinkFeed::default() }];
            let coding = TopicCoding::new(&topic, pipe.format().into()).into();
            sinks.push((owner, pipe, Sink { topic, coding, is_compacted: false, feeds }));
        }
        sinks.into_iter().for_each(|(owner, pipe, sink)| self.sink(&owner, pipe, sink));
        Ok(())
    }

    fn sink(&mut self, owner: &Owner, pipe: Pipe, sink: Sink) {
        let written = self.add(owner, pipe, OperatorKind::Sink(sink));
        self.writer(&written).outputs = 0;
    }
}

pub(super) fn retention(
    ttl: &Option<Spanned<Period>>,
    history: &Option<Spanned<Period>>,
) -> Result<Retention, Diagnostic> {
    let ttl = ttl.as_ref().map(|ttl| positive(ttl, "a time to live")).transpose()?;
    Ok(Retention { ttl, history: length(history) })
}

fn check_time(source: &document::Source) -> Result<(), Diagnostic> {
    if source.time.is_none() {
        let (why, help) =
            ("this says how to read `time`, which is not set", "add `time`, or remove this");
        forbid(&source.time_unit, why, help)?;
        forbid(&source.time_format, why, help)?;
    }
    if source.time_unit.is_some() {
        forbid(
            &source.time_format,
            "a time is a number with a unit, or text with a format",
            "remove one of them",
        )?;
    }
    Ok(())
}

fn plain_source(coding: TopicCoding) -> Source {
    Source {
        format: coding.format(),
        coding: coding.into(),
        guest: None,
        reading: None,
        keying: None,
        spelling: String::new(),
        watermark_delay: 0,
        max_future: None,
        idle: DEFAULT_IDLE,
        start: Start::Earliest,
        is_table: false,
        timestamps_needed_by: None,
        is_copartitioned: false,
        murmur2_needed_by: None,
    }
}

fn feed(
    sink: &document::Sink,
    pipe: &Pipe,
    name: &Spanned<String>,
) -> Result<SinkFeed, Diagnostic> {
    let (place, key_format) = match (&sink.key_format, &sink.windowed_keys) {
        (_, Some(place)) if *place.get_ref() => (place.span(), KeyFormat::KafkaStreams),
        (Some(place), _) if let KeyFormatName::Windowed(format) = *place.get_ref() => {
            (place.span(), format)
        }
        _ => (name.span(), KeyFormat::Text),
    };
    if key_format != KeyFormat::Text && pipe.windows.is_none() {
        let message = format!("`{name}` has no window to put in its keys");
        return Err(Diagnostic::at(&Spanned::new(place, ()), message).with_help("remove this"));
    }
    Ok(SinkFeed {
        retractions: sink.retractions,
        key_format,
        windows: pipe.windows,
        is_late: false,
    })
}

/// Of a source's values, once they are decoded.
pub(super) fn shape(coding: &TopicCoding) -> Shape {
    let columns = coding.key.columns.iter().chain(&coding.value.columns).flatten();
    let columns = columns.map(|(name, _)| (name.clone(), Shape::Opaque(Format::Json)));
    coding
        .value
        .columns
        .as_ref()
        .map_or(Shape::Opaque(coding.format()), |_| Shape::Object(columns.collect()))
}

fn reading(
    keys: &[&Spanned<String>],
    time: Option<(&Spanned<String>, Option<TimeUnit>)>,
    shape: &Shape,
) -> Result<Option<Reading>, Diagnostic> {
    let (time, time_unit) = time.map_or((None, None), |(time, unit)| (Some(time), unit));
    if keys.is_empty() && time.is_none() {
        return Ok(None);
    }
    let parts = Parts {
        key: keys.iter().map(|key| text(key)).collect(),
        time: time.map(text),
        time_unit,
        ..Parts::default()
    };
    let projection = Projection::compile(parts, shape, &[])?;
    let field =
        |text: Option<&Spanned<String>>| text.map(|text| Field::parse(text.get_ref())).transpose();
    Ok(Some(match (field(keys.first().copied()), field(time)) {
        (Ok(key), Ok(time)) if keys.len() < 2 => {
            Reading::Fields(Extractor::new(key, time).with_time_unit(time_unit))
        }
        _ => Reading::Expressions(Arc::new(projection)),
    }))
}
