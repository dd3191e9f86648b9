//! The state that the queries of one application share: the known relations, and the manifest so far.

use std::collections::HashMap;

use weir_model::codec::RecordPart;

use super::SqlResult;
use super::ast::{CreateFunction, Located, Span};
use super::catalog::{Relation, find_relation};
use super::draft::{ManifestDraft, Section};

/// `*` and joins can make a manifest far longer than its SQL.
const MAX_MANIFEST_BYTES: usize = 256 << 10;

/// The settings of a relation that apply only to reading its topic.
const READ_SETTINGS: [&str; 10] = [
    "time",
    "time-unit",
    "watermark-delay",
    "max-future",
    "idle",
    "advance-when-idle",
    "repartition",
    "copartitioned",
    "preload",
    "decode",
];

/// The settings of a relation that apply only to writing its topic.
const WRITE_SETTINGS: [&str; 2] = ["subject-naming", "encode"];

pub struct Compiler<'a> {
    pub relations: Vec<Relation>,
    pub functions: &'a [CreateFunction],
    pub draft: ManifestDraft,
    /// For each relation that the manifest already has, the source, table or step that produces its rows.
    pub step_names: HashMap<String, String>,
    /// The derived relations that set `TIMESTAMP`. The records in their topics have other timestamps than
    /// their rows have inside the application, so no query of the application may read them.
    pub retimestamped: Vec<String>,
    /// For each relation that this SQL text declares, the span of its properties.
    pub property_spans: HashMap<String, Span>,
    /// Whether streams are read from their end offsets.
    pub starts_at_end: bool,
    /// Whether aggregates send only each key's last update in a commit, as they do with a record cache.
    pub emits_per_commit: bool,
}

impl<'a> Compiler<'a> {
    pub fn new(app_name: &str, relations: Vec<Relation>, functions: &'a [CreateFunction]) -> Self {
        let mut draft = ManifestDraft::default();
        draft.top.set("name", app_name);
        Self {
            relations,
            functions,
            draft,
            step_names: HashMap::new(),
            retimestamped: Vec::new(),
            property_spans: HashMap::new(),
            starts_at_end: false,
            emits_per_commit: false,
        }
    }

    /// Makes a relation available to a query, and adds a source for it if the manifest has none. Returns the
    /// relation, and the name of the source, table or step that produces its rows.
    pub fn read(&mut self, name: &Located<String>) -> SqlResult<(Relation, String)> {
        let relation = find_relation(&self.relations, name)?.clone();
        if !self.step_names.contains_key(&relation.name) {
            self.add_source(&relation, name)?;
        }
        if self.retimestamped.contains(&relation.name) {
            return Err(name
                .unsupported("reading, in the same application, a query that sets TIMESTAMP")
                .with_help("give its source that TIMESTAMP, with a TIME_UNIT if need be, or make this another application"));
        }
        let step = self.step_names[&relation.name].clone();
        Ok((relation, step))
    }

    /// Adds the source or the table that reads a relation's topic. `name` is where the SQL refers to the
    /// relation.
    fn add_source(&mut self, relation: &Relation, name: &Located<String>) -> SqlResult<()> {
        let shares_topic = |other: &&Relation| {
            self.step_names.contains_key(&other.name)
                && other.topic == relation.topic
                && other.name != relation.name
        };
        if let Some(other) = self.relations.iter().find(shares_topic) {
            return Err(name
                .unsupported(format_args!(
                    "reading the topic `{}` as both {} and {}",
                    relation.topic, other.name, relation.name
                ))
                .with_help(format!("read {}, or make this another application", other.name)));
        }
        // A windowed table that is read from its topic is a stream of updates.
        let is_table = relation.is_table && relation.window.is_none();
        let span = self.property_spans.get(&relation.name).unwrap_or(&name.span);
        let mut source = topic_section(if is_table { "table" } else { "source" }, relation, span);
        for (setting, value) in &relation.settings {
            if !WRITE_SETTINGS.contains(&setting.as_str()) {
                source.set(setting, value.clone());
            }
        }
        if self.starts_at_end && !is_table {
            source.set("start", "latest");
        }
        self.add(source, name)?;
        self.step_names.insert(relation.name.clone(), relation.name.clone());
        Ok(())
    }

    /// Adds a section to the manifest. If the manifest becomes too large, the diagnostic is shown at
    /// `location`.
    pub fn add<T>(&mut self, section: Section, location: &Located<T>) -> SqlResult<()> {
        self.draft.add(section);
        if self.draft.size() > MAX_MANIFEST_BYTES {
            return Err(location
                .diagnostic("the queries come to over the limit of 256 KiB")
                .with_help("select fewer columns, or split the application"));
        }
        Ok(())
    }
}

/// Builds the sink that writes a relation's topic. The caller sets its `from`.
pub fn sink_section(relation: &Relation, span: &Span) -> Section {
    let mut sink = topic_section("sink", relation, span);
    for (setting, value) in &relation.settings {
        if setting == "windowed-keys" {
            // Only a source needs to be told the window's size.
            sink.set(setting, true);
        } else if !READ_SETTINGS.contains(&setting.as_str()) {
            sink.set(setting, value.clone());
        }
    }
    sink
}

/// Starts a source, a table or a sink with a relation's topic and columns.
fn topic_section(kind: &str, relation: &Relation, span: &Span) -> Section {
    let mut section = Section::new(kind, &relation.name, span);
    section.set("topic", &*relation.topic);
    let key_columns = relation.columns_of(RecordPart::Key);
    if !key_columns.is_empty() {
        section.set_columns("key-columns", key_columns);
    }
    section.set_columns("columns", relation.columns_of(RecordPart::Value));
    section
}
