//! A manifest that is being written. Each line remembers the SQL that it came from, so that the planner's
//! diagnostics can be shown in the SQL text.

use toml::Value;

use weir_model::types::Columns;

use super::ast::Span;
use crate::{Invalid, Manifest, SourceText};

#[derive(Default)]
pub struct ManifestDraft {
    /// The settings before the first header.
    pub top: Section,
    sections: Vec<Section>,
}

/// One TOML table of the manifest.
#[derive(Clone, Default)]
pub struct Section {
    /// The table's dotted name, which is empty for the top level.
    header: String,
    span: Span,
    lines: Vec<(String, Span)>,
    /// The nested tables, such as a step's `select`.
    subsections: Vec<Section>,
}

/// Quotes a name if TOML requires that of a key.
fn toml_key(name: &str) -> String {
    let is_bare = !name.is_empty()
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if is_bare { name.into() } else { serde_json::Value::from(name).to_string() }
}

impl Section {
    /// `parent` is `source`, `table`, `step` or `sink`, or else the header of the enclosing section.
    pub fn new(parent: &str, name: &str, span: &Span) -> Self {
        Self {
            header: format!("{parent}.{}", toml_key(name)),
            span: span.clone(),
            ..Self::default()
        }
    }

    /// Adds a setting whose diagnostics are shown at the section's own span.
    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.set_at(name, value, &self.span.clone());
    }

    /// Adds a setting whose diagnostics are shown at `span`.
    pub fn set_at(&mut self, name: &str, value: impl Into<Value>, span: &Span) {
        self.set_dotted_at(&toml_key(name), value.into(), span);
    }

    /// Like [`Self::set_at`], for a `key` that is already in TOML's syntax, such as `limits.memory`.
    pub fn set_dotted_at(&mut self, key: &str, value: Value, span: &Span) {
        self.lines.push((format!("{key} = {value}"), span.clone()));
    }

    /// Adds a nested table, and returns it.
    pub fn table(&mut self, name: &str) -> &mut Self {
        self.subsections.push_mut(Self::new(&self.header, name, &self.span))
    }

    /// Adds a nested table with the type of each column.
    pub fn set_columns(&mut self, name: &str, columns: Columns) {
        let table = self.table(name);
        for (name, kind) in columns {
            table.set(&name, kind.to_string());
        }
    }

    /// The size of the settings in bytes, without the headers.
    fn size(&self) -> usize {
        self.lines
            .iter()
            .map(|(line, _)| line.len())
            .chain(self.subsections.iter().map(Self::size))
            .sum()
    }

    /// Appends the section to `toml`, and to `origins` the offset of each line with the SQL that it came from.
    fn write(&self, toml: &mut String, origins: &mut Vec<(usize, Span)>) {
        let mut write_line = |line: &str, span: &Span| {
            origins.push((toml.len(), span.clone()));
            toml.extend([line, "\n"]);
        };
        if !self.header.is_empty() {
            write_line(&format!("\n[{}]", self.header), &self.span);
        }
        for (line, span) in &self.lines {
            write_line(line, span);
        }
        for subsection in &self.subsections {
            subsection.write(toml, origins);
        }
    }
}

impl ManifestDraft {
    pub fn add(&mut self, section: Section) {
        self.sections.push(section);
    }

    pub fn size(&self) -> usize {
        self.sections.iter().map(Section::size).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.sections.is_empty()
    }

    /// Writes the draft as TOML, and parses that as a manifest whose diagnostics point into `sql`.
    pub fn finish(self, path: &str, sql: &str) -> Result<Manifest, Invalid> {
        let mut toml = String::new();
        let mut origins = Vec::new();
        self.top.write(&mut toml, &mut origins);
        for section in &self.sections {
            section.write(&mut toml, &mut origins);
        }
        Manifest::parse_generated(
            SourceText { path: path.into(), text: sql.into(), source_map: origins },
            &toml,
        )
    }
}
