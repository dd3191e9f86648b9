//! A manifest that is being written, with the place in the SQL of each of its lines.

use toml::Value;

use weir_model::types::Columns;

use super::ast::Span;
use crate::{Invalid, Manifest, Written};

#[derive(Default)]
pub struct Draft {
    pub top: Section,
    sections: Vec<Section>,
}

#[derive(Clone, Default)]
pub struct Section {
    header: String,
    span: Span,
    lines: Vec<(String, Span)>,
    /// Such as a step's `select`.
    inner: Vec<Section>,
}

fn key(name: &str) -> String {
    let is_bare = !name.is_empty()
        && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
    if is_bare { name.into() } else { serde_json::Value::from(name).to_string() }
}

impl Section {
    /// `kind` is `source`, `table`, `step` or `sink`.
    pub fn new(kind: &str, name: &str, span: &Span) -> Self {
        Self { header: format!("{kind}.{}", key(name)), span: span.clone(), ..Self::default() }
    }

    pub fn set(&mut self, name: &str, value: impl Into<Value>, span: &Span) {
        self.set_dotted(&key(name), value.into(), span);
    }

    /// `key` is TOML already.
    pub fn set_dotted(&mut self, key: &str, value: Value, span: &Span) {
        self.lines.push((format!("{key} = {value}"), span.clone()));
    }

    /// As [`Self::set`], for what the whole section is the place of.
    pub fn put(&mut self, name: &str, value: impl Into<Value>) {
        self.set(name, value, &self.span.clone());
    }

    /// Adds a table of its own, and returns that.
    pub fn table(&mut self, name: &str) -> &mut Self {
        self.inner.push_mut(Self::new(&self.header, name, &self.span))
    }

    pub fn put_columns(&mut self, name: &str, columns: Columns) {
        let table = self.table(name);
        columns.into_iter().for_each(|(name, kind)| table.put(&name, kind.to_string()));
    }

    pub fn size(&self) -> usize {
        self.lines.iter().map(|(line, _)| line.len()).chain(self.inner.iter().map(Self::size)).sum()
    }

    fn write(&self, text: &mut String, places: &mut Vec<(usize, Span)>) {
        let header = Some((format!("\n[{}]", self.header), self.span.clone()))
            .filter(|_| !self.header.is_empty());
        for (line, span) in header.iter().chain(&self.lines) {
            places.push((text.len(), span.clone()));
            text.extend([line, "\n"]);
        }
        self.inner.iter().for_each(|inner| inner.write(text, places));
    }
}

impl Draft {
    pub fn add(&mut self, section: Section) {
        self.sections.push(section);
    }

    pub fn size(&self) -> usize {
        self.sections.iter().map(Section::size).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.sections.is_empty()
    }

    /// `text` is the SQL.
    pub fn finish(self, path: &str, text: &str) -> Result<Manifest, Invalid> {
        let (mut toml, mut places) = (String::new(), Vec::new());
        [&self.top]
            .into_iter()
            .chain(&self.sections)
            .for_each(|it| it.write(&mut toml, &mut places));
        Manifest::made_from(Written { path: path.into(), text: text.into(), places }, &toml)
    }
}
