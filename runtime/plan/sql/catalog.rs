//! The description of a stream or a table, and finding one by name.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use weir_model::codec::RecordPart;
use weir_model::diagnostic::suggest_field;
use weir_model::types::{Columns, Type};

use super::SqlResult;
use super::ast::Located;

/// A stream or a table. A server stores it with the application version that declared it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Relation {
    pub name: String,
    pub is_table: bool,
    pub columns: Vec<Column>,
    pub topic: String,
    /// The key's format, as SQL names it.
    pub key_format: String,
    /// The value's format, as SQL names it.
    pub value_format: String,
    /// The manifest settings, other than the columns, that a source or a sink needs for the topic.
    #[schema(value_type = Object)]
    pub settings: toml::Table,
    /// The windows that the rows belong to, in a manifest's notation.
    #[schema(value_type = Option<Object>)]
    pub window: Option<toml::Table>,
    /// Whether each window has only one row, written when the window closes.
    pub is_final: bool,
    /// Whether a query produces the rows.
    pub is_derived: bool,
    /// Whether it was declared with `CREATE SOURCE`, so that nothing may be inserted into it.
    pub is_source: bool,
    /// Whether the application keeps all the rows in a store of the same name.
    pub is_stored: bool,
    /// The SQL statement that declared it.
    pub statement: String,
    /// The deployed application that declared it, if any.
    pub app: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    #[schema(value_type = String)]
    pub kind: Type,
    pub is_key: bool,
}

impl Relation {
    pub fn noun(&self) -> &'static str {
        noun(self.is_table)
    }

    /// Marks the relation as belonging to the deployed application `app`. Its schema files get the prefix
    /// `folder`, under which the shell keeps that application's files.
    pub fn deployed(mut self, app: &str, folder: &str) -> Self {
        for setting in ["schema", "key-schema"] {
            if let Some(toml::Value::String(file)) =
                self.settings.get_mut(setting).and_then(|schema| schema.get_mut("file"))
            {
                file.insert_str(0, folder);
            }
        }
        Self { app: Some(app.to_owned()), ..self }
    }

    /// The columns of the key, or those of the value.
    pub(super) fn columns_of(&self, part: RecordPart) -> Columns {
        let is_key = part == RecordPart::Key;
        let columns = self.columns.iter().filter(|column| column.is_key == is_key);
        columns.map(|column| (column.name.clone(), column.kind.clone())).collect()
    }
}

pub(super) fn noun(is_table: bool) -> &'static str {
    if is_table { "table" } else { "stream" }
}

/// Finds a relation by name. Several applications may declare the same name over the same topic. Then a local
/// declaration is preferred, next one that a query produces, and next one that has a store.
pub(super) fn find_relation<'r>(
    relations: &'r [Relation],
    name: &Located<String>,
) -> SqlResult<&'r Relation> {
    let candidates = || relations.iter().filter(|relation| relation.name == name.inner);
    let preference =
        |relation: &&Relation| (relation.app.is_none(), relation.is_derived, relation.is_stored);
    let Some(best) = candidates().max_by_key(preference) else {
        let names = Vec::from_iter(relations.iter().map(|relation| &*relation.name));
        let help = if names.is_empty() {
            "declare it with CREATE STREAM or CREATE TABLE".into()
        } else {
            suggest_field(name, &names).replace("the fields there are", "there are")
        };
        return Err(name
            .diagnostic(format!("there is no stream or table `{}`", name.inner))
            .with_help(help));
    };
    if let Some(one) = &best.app
        && let Some(conflicting) = candidates().find(|relation| relation.topic != best.topic)
        && let Some(other) = &conflicting.app
    {
        return Err(name
            .diagnostic(format!("both {one} and {other} have a `{}`", name.inner))
            .with_help("choose one with --app"));
    }
    Ok(best)
}
