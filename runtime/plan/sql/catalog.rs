//! What is known of a stream or a table.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use weir_model::types::{Columns, Type};

/// A stream or a table. Servers keep these with the version that declared them.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Relation {
    pub name: String,
    pub is_table: bool,
    pub columns: Vec<Column>,
    pub topic: String,
    /// As SQL names them.
    pub key_format: String,
    pub value_format: String,
    /// What a manifest's source needs to read the topic, beside its columns.
    #[schema(value_type = Object)]
    pub settings: toml::Table,
    /// The windows that its rows are of, as a manifest has them.
    #[schema(value_type = Option<Object>)]
    pub window: Option<toml::Table>,
    /// Each window has one row, once it has closed.
    pub is_final: bool,
    /// A query fills it.
    pub is_derived: bool,
    /// Nothing may be inserted into it.
    pub is_source: bool,
    /// Its application has all its rows in a store of its name.
    pub is_stored: bool,
    pub statement: String,
    /// The application that has it, if one does.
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

    /// As a shell knows one of an application's, whose files it has in `folder`.
    pub fn deployed(mut self, app: &str, folder: &str) -> Self {
        for setting in ["schema", "key-schema"] {
            if let Some(toml::Value::String(file)) =
                self.settings.get_mut(setting).and_then(|it| it.get_mut("file"))
            {
                file.insert_str(0, folder);
            }
        }
        Self { app: Some(app.to_owned()), ..self }
    }

    /// Those of the key, or the others.
    pub(super) fn part(&self, is_key: bool) -> Columns {
        let columns = self.columns.iter().filter(|column| column.is_key == is_key);
        columns.map(|column| (column.name.clone(), column.kind.clone())).collect()
    }
}

pub(super) fn noun(is_table: bool) -> &'static str {
    if is_table { "table" } else { "stream" }
}
