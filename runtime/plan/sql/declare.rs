//! Declarations: `CREATE STREAM` and `CREATE TABLE` over an existing topic, and `CREATE FUNCTION`.

use anyhow::{Context, Result, bail};
use toml::{Table, Value};

use weir_model::codec::{
    RecordPart, RegistryOutage, SchemaId, SchemaKind, SchemaRegistry, SchemaSelector, SchemaText,
};
use weir_model::diagnostic::nearest;
use weir_model::types::{Columns, Type};

use super::SqlResult;
use super::ast::{ColumnDefinition, CreateFunction, CreateRelation, IfExists, Located};
use super::catalog::{Column, Relation};
use super::parse::duration_property;
use super::properties::{Properties, set_encodings};
use super::typing::{column_text, is_reserved, quoted};

/// This limit leaves room for the suffixes of the steps that are named after a stream or a table.
const MAX_NAME: usize = 48;

/// Access to the schemas from which columns are inferred when a statement does not list them.
pub struct SchemaAccess<'a> {
    pub registry: &'a SchemaRegistry,
    /// Returns the text of a file, given its path relative to the application's folder.
    pub read: &'a mut dyn FnMut(&str) -> Result<String>,
    /// Fails if the caller may not read this subject of the schema registry.
    pub check_subject: &'a dyn Fn(&str) -> Result<()>,
    /// Set when a statement fails because the schema registry is unavailable, and not by its own fault.
    pub outage: Option<anyhow::Error>,
}

pub fn check_name(name: &Located<String>) -> SqlResult<()> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if !is_plain || name.len() > MAX_NAME {
        return Err(name.diagnostic(format!(
            "a stream's or a table's name has at most {MAX_NAME} ASCII letters, digits, `-` or `_`"
        )));
    }
    Ok(())
}

/// Decides what a second declaration of `name` does: it replaces the first (true), is ignored (false), or
/// fails.
pub fn should_replace(name: &Located<String>, if_exists: IfExists) -> SqlResult<bool> {
    match if_exists {
        IfExists::Fail => Err(name
            .diagnostic(format!("`{}` is declared twice", name.inner))
            .with_help("rename one, or write CREATE OR REPLACE")),
        IfExists::Replace => Ok(true),
        IfExists::Keep => Ok(false),
    }
}

pub fn declare_function(
    functions: &mut Vec<CreateFunction>,
    function: CreateFunction,
) -> SqlResult<()> {
    if is_reserved(&function.name) {
        return Err(function.name.diagnostic("no function can have this name"));
    }
    match functions.iter_mut().find(|old| old.name.eq_ignore_ascii_case(&function.name)) {
        Some(old) if should_replace(&function.name, function.if_exists)? => *old = function,
        Some(_) => {}
        None => functions.push(function),
    }
    Ok(())
}

/// Builds the relation of a `CREATE` that has no query. Any `PARTITIONS` is among the relation's settings.
pub fn declare_relation(
    create: &CreateRelation,
    functions: &[CreateFunction],
    schemas: &mut SchemaAccess,
) -> SqlResult<Relation> {
    check_name(&create.name)?;
    let mut properties = Properties::new(&create.properties)?;
    let topic = properties.take("KAFKA_TOPIC");
    let mut relation = Relation {
        name: create.name.inner.clone(),
        is_table: create.is_table,
        is_source: create.is_source,
        is_stored: create.is_table,
        key_format: "TEXT".into(),
        value_format: "JSON".into(),
        ..Relation::default()
    };
    properties.take_custom_codec(&mut relation, "VALUE_DECODER", "decode", functions)?;
    properties.take_formats(&mut relation)?;
    let time_column = properties.take("TIMESTAMP");
    let time_pattern = properties.take("TIMESTAMP_FORMAT");
    let window_type = properties.take("WINDOW_TYPE");
    let window_size = properties.take("WINDOW_SIZE");
    take_source_settings(&mut properties, &mut relation.settings)?;
    let location = properties.location.clone();
    properties.finish()?;
    let Some(topic) = topic else {
        return Err(location
            .diagnostic("this names no topic")
            .with_help("add WITH (KAFKA_TOPIC='NAME')"));
    };
    relation.topic = topic.inner;

    add_listed_columns(&mut relation, &create.columns)?;
    add_inferred_columns(&mut relation, &location, schemas)?;
    // The key's columns go first.
    relation.columns.sort_by_key(|column| !column.is_key);
    if relation.columns.is_empty() {
        return Err(create
            .name
            .diagnostic("this has no columns")
            .with_help("list them after the name, as in (id BIGINT, name VARCHAR)"));
    }
    if create.is_table && relation.columns_of(RecordPart::Key).is_empty() {
        return Err(create
            .name
            .diagnostic("a table needs a PRIMARY KEY")
            .with_help("write that after the type of the column that is the record's key"));
    }
    set_encodings(&mut relation, &location)?;
    set_time(&mut relation, time_column, time_pattern)?;
    set_window(&mut relation, window_type, window_size)?;
    Ok(relation)
}

/// Takes the properties that become a source's settings of the same names.
fn take_source_settings(properties: &mut Properties, settings: &mut Table) -> SqlResult<()> {
    if let Some(count) = properties.take_integer("PARTITIONS")? {
        settings.insert("partitions".into(), count.into());
    }
    for flag in ["REPARTITION", "COPARTITIONED", "PRELOAD"] {
        if properties.take_flag(flag)? {
            settings.insert(flag.to_lowercase(), true.into());
        }
    }
    for name in ["TIME_UNIT", "WATERMARK_DELAY", "MAX_FUTURE", "IDLE"] {
        if let Some(value) = properties.take(name) {
            settings.insert(name.to_lowercase().replace('_', "-"), value.to_lowercase().into());
        }
    }
    if let Some(advances) = properties.take_boolean("ADVANCE_WHEN_IDLE")? {
        settings.insert("advance-when-idle".into(), advances.into());
    }
    Ok(())
}

fn add_listed_columns(relation: &mut Relation, listed: &[ColumnDefinition]) -> SqlResult<()> {
    for ColumnDefinition { name, kind, is_key } in listed {
        if relation.columns.iter().any(|column| column.name == name.inner) {
            return Err(name.diagnostic(format!("there are two columns `{}`", name.inner)));
        }
        if name.inner == "ROWTIME" {
            return Err(name
                .diagnostic("ROWTIME is every record's timestamp")
                .with_help("write the name in backticks, in lower case"));
        }
        relation.columns.push(Column {
            name: name.inner.clone(),
            kind: kind.clone(),
            is_key: *is_key,
        });
    }
    Ok(())
}

fn add_inferred_columns(
    relation: &mut Relation,
    location: &Located<()>,
    schemas: &mut SchemaAccess,
) -> SqlResult<()> {
    for part in [RecordPart::Value, RecordPart::Key] {
        let inferred = match infer_columns(relation, part, schemas) {
            Ok(inferred) => inferred,
            Err(error) => {
                let diagnostic = location.diagnostic(format!(
                    "the columns of the {part} are not given, and cannot be found: {error:#}"
                ));
                schemas.outage = if error.is::<RegistryOutage>() { Some(error) } else { None };
                return Err(diagnostic.with_help("mend that, or list them after the name"));
            }
        };
        let is_key = part == RecordPart::Key;
        for (name, kind) in inferred {
            // A value often repeats a column of its key. The key's column wins.
            if is_key {
                relation.columns.retain(|column| column.name != name);
            }
            if relation.columns.iter().all(|column| column.name != name) {
                relation.columns.push(Column { name, kind, is_key });
            }
        }
    }
    Ok(())
}

/// Reads the columns of the key or the value from its schema, unless the statement lists some or the format
/// has no schema. The id of a schema from the registry is put in the settings, which makes it the reader's
/// schema.
fn infer_columns(
    relation: &mut Relation,
    part: RecordPart,
    schemas: &mut SchemaAccess,
) -> Result<Columns> {
    let (format, setting) = if part == RecordPart::Key {
        (&relation.key_format, "key-schema")
    } else {
        (&relation.value_format, "schema")
    };
    if !relation.columns_of(part).is_empty() {
        return Ok(Vec::new());
    }
    let kind = match format.trim_end_matches("_NOSR") {
        "AVRO" => SchemaKind::Avro,
        "PROTOBUF" => SchemaKind::Protobuf,
        "JSON_SR" => SchemaKind::Json,
        _ => return Ok(Vec::new()),
    };
    let mut reference =
        relation.settings.get(setting).and_then(Value::as_table).cloned().unwrap_or_default();
    let [file, subject, message] =
        ["file", "subject", "message"].map(|name| reference.get(name)?.as_str().map(String::from));
    let schema = match file {
        Some(file) => SchemaText::read(kind, &file, &[], schemas.read)?,
        None => {
            let subject = subject.unwrap_or_else(|| format!("{}-{part}", relation.topic));
            (schemas.check_subject)(&subject)?;
            let wanted = match reference.get("id").and_then(Value::as_integer) {
                Some(id) => SchemaSelector::Id { id: SchemaId::Number(id.try_into()?), subject },
                None => SchemaSelector::Subject { subject, version: None },
            };
            let found = schemas.registry.fetch(&wanted)?;
            let found = found.with_context(|| format!("the schema registry has no {wanted}"))?;
            reference.remove("subject");
            reference.insert("id".into(), found.id.into());
            relation.settings.insert(setting.into(), reference.into());
            found.schema
        }
    };
    if schema.kind != kind {
        bail!("its schema is {}, and not {kind}", schema.kind);
    }
    Ok(match schema.compile()?.sql_type(message.as_deref())? {
        Type::Struct(fields) => fields,
        only => vec![(if part == RecordPart::Key { "ROWKEY" } else { "ROWVAL" }.into(), only)],
    })
}

/// Sets a relation's `time` from the properties `TIMESTAMP` (`time`) and `TIMESTAMP_FORMAT` (`pattern`).
pub(super) fn set_time(
    relation: &mut Relation,
    time: Option<Located<String>>,
    pattern: Option<Located<String>>,
) -> SqlResult<()> {
    let Some(time) = time else {
        return match pattern {
            Some(pattern) => Err(pattern.diagnostic("TIMESTAMP_FORMAT goes with TIMESTAMP")),
            None => Ok(()),
        };
    };
    let name = time.trim_matches(['`', '"']);
    // An exact match wins over a match in upper case.
    let candidates = relation
        .columns
        .iter()
        .filter(|column| column.name == name || column.name == name.to_uppercase());
    let column = candidates.max_by_key(|column| column.name == name).ok_or_else(|| {
        let near = nearest(name, relation.columns.iter().map(|column| &*column.name));
        time.diagnostic(format!("there is no column `{name}`"))
            .with_help(near.map_or("declare it".into(), |near| format!("did you mean `{near}`?")))
    })?;
    let expression = match (&column.kind, pattern) {
        (Type::Text, Some(pattern)) => {
            format!("parse_timestamp({}, {})", column_text(&column.name), quoted(&pattern))
        }
        (_, Some(pattern)) => {
            return Err(pattern.diagnostic("TIMESTAMP_FORMAT is for a VARCHAR column"));
        }
        (Type::Text | Type::BigInt | Type::Int | Type::Timestamp(_), None) => {
            column_text(&column.name)
        }
        (other, None) => {
            return Err(time.diagnostic(format!(
                "a time is a BIGINT, a TIMESTAMP or a VARCHAR, but this column is {other}"
            )));
        }
    };
    relation.settings.insert("time".into(), expression.into());
    Ok(())
}

/// Declares that a topic has Kafka Streams' windowed keys, from `WINDOW_TYPE` (`kind`) and `WINDOW_SIZE`.
fn set_window(
    relation: &mut Relation,
    kind: Option<Located<String>>,
    size: Option<Located<String>>,
) -> SqlResult<()> {
    let Some(kind) = kind else {
        return match size {
            Some(size) => Err(size.diagnostic("WINDOW_SIZE goes with WINDOW_TYPE")),
            None => Ok(()),
        };
    };
    let windows = match (&*kind.to_uppercase(), size) {
        _ if relation.is_table => {
            return Err(kind
                .unsupported("a table over windowed keys")
                .with_help("declare a STREAM of its updates"));
        }
        ("SESSION", None) => "session".to_owned(),
        ("TUMBLING" | "HOPPING", Some(size)) => format!("{}ms", duration_property(&size)?),
        _ => {
            return Err(kind.diagnostic(
                "WINDOW_TYPE is 'SESSION', or 'TUMBLING' or 'HOPPING' with a WINDOW_SIZE",
            ));
        }
    };
    relation.window = Some(Table::from_iter([("keys".into(), windows.clone().into())]));
    relation.settings.insert("windowed-keys".into(), windows.into());
    Ok(())
}
