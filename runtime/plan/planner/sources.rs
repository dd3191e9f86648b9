//! Plans the inputs that read the user's topics: sources, tables and the seeds of stores.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use toml::Spanned;

use weir_model::codec::{Encoding, TopicCoding};
use weir_model::diagnostic::Diagnostic;
use weir_model::expr::{Projection, ProjectionSpec, Shape};
use weir_model::fields::{Extractor, FieldPath, TimeUnit};
use weir_model::guest::Function;
use weir_model::record::time::Millis;

use super::builder::{Planner, Resolved, planner_bug};
use super::graph::Owner;
use super::guests::codec_guest;
use super::stream::{Partitioning, PlannedStream, StoreName, StreamKind};
use super::transform::text;
use crate::diagnostics::forbid;
use crate::manifest::clauses::retention;
use crate::manifest::document::SourceSection;
use crate::manifest::topic_formats::KeyFormatName;
use crate::topology::inputs::{Extraction, Input, InputKind, InputRole, Source, StartPosition};
use crate::topology::operators::{OperatorKind, Retention};
use crate::topology::windows::Windows;
use crate::values::{Name, Period, StringList};

const DEFAULT_IDLE_TIMEOUT: Millis = 30_000;

impl Planner<'_> {
    /// Plans a `[source.NAME]` or a `[table.NAME]`.
    pub(super) fn source<'f>(
        &mut self,
        name: &Spanned<Name>,
        section: &SourceSection,
        functions: impl Fn(&str) -> &'f [Function],
    ) -> Result<Resolved, Diagnostic> {
        let document = self.document;
        let owner = self.add_owner(name, section.on_error.as_ref(), None);
        let is_table = document.table.contains_key(name);
        let endpoint = document.source_endpoint(name, section);
        if let Some(format) = &section.key_format
            && let KeyFormatName::Windowed(_) = format.get_ref()
        {
            return Err(Diagnostic::at(format, "such a key does not say how long its window is")
                .with_help(
                    "write `windowed-keys = \"1m\"`, with the windows' size, or `\"session\"`",
                ));
        }
        let key_window = section.windowed_keys.as_ref().map(|window| *window.get_ref());
        let coding = endpoint.coding(Encoding::Json, key_window, self.schemas)?;
        let keys = Vec::from_iter(section.key.iter().flat_map(StringList::iter));
        let shape = decoded_shape(&coding);
        let is_scattered =
            section.repartition || self.app_version.scattered.contains(&coding.topic);
        let is_partitioned_by_key =
            coding.preserves_key_bytes() && keys.is_empty() && !is_scattered;
        check_time_settings(section)?;
        let (time, time_unit) = match section.event_time() {
            Some((time, unit)) => (Some(time), unit),
            None => (None, None),
        };
        let watermark_delay = section.watermark_delay.or(document.watermark_delay);
        let saves_primary_key = is_table
            && !section.is_global()
            && !keys.is_empty()
            && coding.value.encoding == Encoding::Debezium;
        let source = Source {
            saves_primary_key,
            guest: codec_guest(document, &endpoint, functions)?,
            extraction: compile_extraction(&keys, time.as_ref(), time_unit, &shape)?,
            key_extraction: compile_extraction(&keys, None, None, &shape)?,
            decoding_fingerprint: decoding_fingerprint(&keys, time.as_ref(), time_unit, &coding),
            watermark_delay: watermark_delay.map_or(0, Period::millis),
            max_future: section.max_future.or(document.max_future).map(Period::millis),
            idle_timeout: section
                .idle
                .or(document.idle)
                .map_or(DEFAULT_IDLE_TIMEOUT, Period::millis),
            start: section.start.as_ref().map(|start| start.get_ref().clone()).unwrap_or_default(),
            is_table,
            is_copartitioned: section.copartitioned,
            ..default_source(coding)
        };
        let role = match &section.preload {
            Some(preload) if *preload.get_ref() => InputRole::Preloaded,
            _ if is_table => InputRole::Table,
            _ => InputRole::Stream,
        };
        let mut input = self.topic_input(&owner, &section.topic.get_ref().0, role, source);
        if section.advance_when_idle.unwrap_or(document.advance_when_idle) {
            input.idle_lag = Some(0);
        }
        if section.is_global() {
            self.global_tables.push(input);
            return Ok(Resolved::GlobalTable(self.global_tables.len() - 1));
        }
        let mut stream = self.add_source(input)?;
        if section.time.is_some() {
            stream.timestamp_sources.clear();
        }
        stream.windows = key_window.map(Windows::from_key_window);
        if saves_primary_key {
            stream = self.add_stateful(&owner, "keys", stream, OperatorKind::KeyChanges);
        }
        if !is_partitioned_by_key {
            stream = stream.rekeyed();
        }
        if is_table {
            let keyed = self.ensure_keyed(&owner, "", stream)?;
            let retention = retention(&section.ttl, &section.history)?;
            stream = self.add_table(PlannedStream { retention, ..keyed }, true)?;
        }
        Ok(Resolved::Stream(stream.into()))
    }

    /// Adds the input that gives one of a processor's stores its first contents.
    pub(super) fn seed(&mut self, owner: &Owner, topic: &str) -> Result<PlannedStream, Diagnostic> {
        let source = Source {
            idle_timeout: self.document.idle.map_or(DEFAULT_IDLE_TIMEOUT, Period::millis),
            ..default_source(TopicCoding::new(topic, Encoding::Json))
        };
        self.add_source(self.topic_input(owner, topic, InputRole::Preloaded, source))
    }

    fn topic_input(&self, owner: &Owner, topic: &str, role: InputRole, source: Source) -> Input {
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

    /// Adds an input that reads one of the user's topics, and returns its records as they are in the topic.
    fn add_source(&mut self, input: Input) -> Result<PlannedStream, Diagnostic> {
        let source = source_of(&input)?;
        let port = self.add_input(input.clone());
        Ok(PlannedStream {
            ports: vec![port],
            kind: StreamKind::Events,
            shape: decoded_shape(&source.coding),
            windows: None,
            partitions: input.partitions,
            partitioning: Partitioning::ByKey { sources: vec![port.vertex], by_repartition: false },
            fan_out: 1,
            key_preserving_outputs: Vec::new(),
            timestamp_sources: vec![port.vertex],
            is_preloaded: input.role == InputRole::Preloaded,
            idle_lag: input.idle_lag.map(|_| source.watermark_delay),
            retention: Retention::default(),
            store_name: StoreName::new(&input.name, ""),
        })
    }

    /// The shape of the rows of a global table.
    pub(super) fn global_table_shape(&self, table: usize) -> Result<Shape, Diagnostic> {
        Ok(decoded_shape(&source_of(&self.global_tables[table])?.coding))
    }
}

fn source_of(input: &Input) -> Result<&Source, Diagnostic> {
    input.source().ok_or_else(|| planner_bug("a repartition in place of a source"))
}

fn check_time_settings(section: &SourceSection) -> Result<(), Diagnostic> {
    if section.time.is_none() {
        let why = "this says how to read `time`, which is not set";
        let help = "add `time`, or remove this";
        forbid(&section.time_unit, why, help)?;
        forbid(&section.time_format, why, help)?;
    }
    if section.time_unit.is_some() {
        forbid(
            &section.time_format,
            "a time is a number with a unit, or text with a format",
            "remove one of them",
        )?;
    }
    Ok(())
}

/// A source with this coding, and the default for every other setting.
fn default_source(coding: TopicCoding) -> Source {
    Source {
        format: coding.format(),
        coding: coding.into(),
        guest: None,
        extraction: None,
        key_extraction: None,
        used_columns: None,
        keeps_original: false,
        saves_primary_key: false,
        decoding_fingerprint: String::new(),
        watermark_delay: 0,
        max_future: None,
        idle_timeout: DEFAULT_IDLE_TIMEOUT,
        start: StartPosition::Earliest,
        is_table: false,
        timestamps_needed_by: None,
        is_copartitioned: false,
        murmur2_needed_by: None,
    }
}

/// Builds [`Source::decoding_fingerprint`]. The text is stored, and rests on the `Debug` forms of `TimeUnit`
/// and `TopicCoding`.
fn decoding_fingerprint(
    keys: &[&Spanned<String>],
    time: Option<&Spanned<String>>,
    time_unit: Option<TimeUnit>,
    coding: &TopicCoding,
) -> String {
    let keys = Vec::from_iter(keys.iter().map(|key| key.get_ref()));
    let mut fingerprint = format!("{:?} {:?}", keys, time.map(Spanned::get_ref));
    if let Some(unit) = time_unit {
        fingerprint += &format!(" {unit:?}");
    }
    if !coding.is_plain() {
        fingerprint += &hex::encode(Sha256::digest(format!("{coding:?}")));
    }
    fingerprint
}

/// The shape of a source's values, once they are decoded. The key's columns come before the value's.
fn decoded_shape(coding: &TopicCoding) -> Shape {
    if coding.value.columns.is_none() {
        return Shape::Opaque(coding.format());
    }
    Shape::of_columns(coding.key.columns.iter().chain(&coding.value.columns))
}

/// Compiles a source's `key` and `time`. Returns `None` if there is neither.
fn compile_extraction(
    keys: &[&Spanned<String>],
    time: Option<&Spanned<String>>,
    time_unit: Option<TimeUnit>,
    shape: &Shape,
) -> Result<Option<Extraction>, Diagnostic> {
    if keys.is_empty() && time.is_none() {
        return Ok(None);
    }
    let parts = ProjectionSpec {
        key: keys.iter().map(|key| text(key)).collect(),
        time: time.map(text),
        time_unit,
        ..ProjectionSpec::default()
    };
    // Plain fields are compiled too, so that they are checked against the shape.
    let projection = Projection::compile(parts, shape, &[])?;
    let as_field = |text: Option<&Spanned<String>>| {
        text.map(|text| FieldPath::parse(text.get_ref())).transpose()
    };
    Ok(Some(match (as_field(keys.first().copied()), as_field(time)) {
        (Ok(key), Ok(time)) if keys.len() <= 1 && !projection.computes_time() => {
            Extraction::Fields(Extractor::new(key, time).with_time_unit(time_unit).into())
        }
        _ => Extraction::Expressions(Arc::new(projection)),
    }))
}
