//! `CREATE STREAM` and `CREATE TABLE` over a topic that is already there.

use anyhow::{Context, Result, bail};
use toml::{Table, Value};

use weir_model::codec::{Part, Registry, SchemaKind, SchemaText, Wanted};
use weir_model::diagnostic::nearest;
use weir_model::types::{Columns, Type};

use super::Outcome;
use super::ast::{At, Create, Function};
use super::catalog::{Column, Relation};
use super::parse::duration;
use super::properties::{Properties, settle_formats};
use super::typing::{column_text, quoted};

/// Steps are named after a stream or a table, with a few letters more.
const MAX_NAME: usize = 48;

/// Where columns come from when a statement leaves them out.
pub struct Surroundings<'a> {
    pub registry: &'a Registry,
    /// Gives the text of a file, by its path from the application's folder.
    pub read: &'a mut dyn FnMut(&str) -> Result<String>,
    /// Says whether a subject may be read.
    pub admit: &'a dyn Fn(&str) -> Result<()>,
    /// Why a statement failed, if that was no fault of its own.
    pub hindrance: Option<anyhow::Error>,
}

pub fn check_name(name: &At<String>) -> Outcome<()> {
    let is_plain = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
    match is_plain && name.len() <= MAX_NAME {
        true => Ok(()),
        false => Err(name.diagnostic(format!(
            "a stream's or a table's name has at most {MAX_NAME} ASCII letters, digits, `-` or `_`"
        ))),
    }
}

/// With any `PARTITIONS` among its settings.
pub fn declare(
    create: &Create,
    functions: &[Function],
    around: &mut Surroundings,
) -> Outcome<Relation> {
    check_name(&create.name)?;
    let mut properties = Properties::new(&create.properties)?;
    let topic = properties.take("KAFKA_TOPIC");
    let mut relation = Relation {
        name: create.name.it.clone(),
        is_table: create.is_table,
        is_source: create.is_source,
        is_stored: create.is_table,
        key_format: "TEXT".into(),
        value_format: "JSON".into(),
        ..Relation::default()
    };
    properties.formats(&mut relation, ["VALUE_DECODER", "decode"], functions)?;
    let [time, layout, window, size] =
        ["TIMESTAMP", "TIMESTAMP_FORMAT", "WINDOW_TYPE", "WINDOW_SIZE"]
            .map(|name| properties.take(name));
    relation
        .settings
        .extend(properties.number("PARTITIONS")?.map(|count| ("partitions".into(), count)));
    for flag in ["REPARTITION", "COPARTITIONED", "PRELOAD"] {
        relation
            .settings
            .extend(properties.flag(flag)?.then(|| (flag.to_lowercase(), true.into())));
    }
    for name in ["TIME_UNIT", "WATERMARK_DELAY", "MAX_FUTURE", "IDLE"] {
        let setting = name.to_lowercase().replace('_', "-");
        relation
            .settings
            .extend(properties.take(name).map(|value| (setting, value.to_lowercase().into())));
    }
    if let Some(advances) = properties.switch("ADVANCE_WHEN_IDLE")? {
        relation.settings.insert("advance-when-idle".into(), advances.into());
    }
    let place = properties.place.clone();
    properties.finish()?;
    relation.topic = topic
        .ok_or_else(|| {
            place.diagnostic("this names no topic").with_help("add WITH (KAFKA_TOPIC='NAME')")
        })?
        .it;

    for column in &create.columns {
        if relation.columns.iter().any(|it| it.name == *column.name) {
            return Err(column
                .name
                .diagnostic(format!("there are two columns `{}`", column.name.it)));
        } else if *column.name == "ROWTIME" {
            return Err(column
                .name
                .diagnostic("ROWTIME is every record's timestamp")
                .with_help("write the name in backticks, in lower case"));
        }
        relation.columns.push(Column {
            name: column.name.it.clone(),
            kind: column.kind.clone(),
            is_key: column.is_key,
        });
    }
    for part in [Part::Value, Part::Key] {
        let inferred = infer(&mut relation, part, around).map_err(|error| {
            let diagnostic = place.diagnostic(format!(
                "the columns of the {part} are not given, and cannot be found: {error:#}"
            ));
            around.hindrance = Some(error).filter(|error| error.is::<weir_model::codec::Outage>());
            diagnostic.with_help("mend that, or list them after the name")
        })?;
        let is_key = part == Part::Key;
        for (name, kind) in inferred {
            // A value often repeats its key.
            relation.columns.retain(|it| !(is_key && it.name == name));
            if relation.columns.iter().all(|it| it.name != name) {
                relation.columns.push(Column { name, kind, is_key });
            }
        }
    }
    relation.columns.sort_by_key(|column| !column.is_key);
    if relation.columns.is_empty() {
        return Err(create
            .name
            .diagnostic("this has no columns")
            .with_help("list them after the name, as in (id BIGINT, name VARCHAR)"));
    } else if create.is_table && relation.part(true).is_empty() {
        return Err(create
            .name
            .diagnostic("a table needs a PRIMARY KEY")
            .with_help("write that after the type of the column that is the record's key"));
    }
    settle_formats(&mut relation, &place)?;
    set_time(&mut relation, time, layout)?;
    set_window(&mut relation, window, size)?;
    Ok(relation)
}

/// The columns of a part for which none is listed, from its schema, which becomes its reader's.
fn infer(relation: &mut Relation, part: Part, around: &mut Surroundings) -> Result<Columns> {
    let (format, setting) = if part == Part::Key {
        (&relation.key_format, "key-schema")
    } else {
        (&relation.value_format, "schema")
    };
    let kind = match format.trim_end_matches("_NOSR") {
        _ if !relation.part(part == Part::Key).is_empty() => return Ok(Vec::new()),
        "AVRO" => SchemaKind::Avro,
        "PROTOBUF" => SchemaKind::Protobuf,
        _ => return Ok(Vec::new()),
    };
    let mut given =
        relation.settings.get(setting).and_then(Value::as_table).cloned().unwrap_or_default();
    let [file, subject, message] =
        ["file", "subject", "message"].map(|name| given.get(name)?.as_str().map(String::from));
    let schema = match file {
        Some(file) => SchemaText::read(kind, &file, &[], around.read)?,
        None => {
            let subject = subject.unwrap_or_else(|| format!("{}-{part}", relation.topic));
            (around.admit)(&subject)?;
            let wanted = match given.get("id").and_then(Value::as_integer) {
                Some(id) => Wanted::Id(id.try_into()?),
                None => Wanted::Subject { subject, version: None },
            };
            let found = around.registry.fetch(&wanted)?;
            let found = found.with_context(|| format!("the schema registry has no {wanted}"))?;
            given.remove("subject");
            given.insert("id".into(), found.id.into());
            relation.settings.insert(setting.into(), given.into());
            found.schema
        }
    };
    if schema.kind != kind {
        bail!("its schema is {}, and not {kind}", schema.kind);
    }
    Ok(match schema.compile()?.sql_type(message.as_deref())? {
        Type::Struct(fields) => fields,
        only => vec![(if part == Part::Key { "ROWKEY" } else { "ROWVAL" }.into(), only)],
    })
}

pub(super) fn set_time(
    relation: &mut Relation,
    time: Option<At<String>>,
    layout: Option<At<String>>,
) -> Outcome<()> {
    let Some(time) = time else {
        return layout.map_or(Ok(()), |layout| {
            Err(layout.diagnostic("TIMESTAMP_FORMAT goes with TIMESTAMP"))
        });
    };
    let name = time.trim_matches(['`', '"']);
    let alike =
        relation.columns.iter().filter(|it| it.name == name || it.name == name.to_uppercase());
    let column = alike.max_by_key(|it| it.name == name).ok_or_else(|| {
        let near = nearest(name, relation.columns.iter().map(|it| &*it.name));
        time.diagnostic(format!("there is no column `{name}`"))
            .with_help(near.map_or("declare it".into(), |it| format!("did you mean `{it}`?")))
    })?;
    let text = match (&column.kind, layout) {
        (Type::Text, Some(layout)) => {
            format!("parse_timestamp({}, {})", column_text(&column.name), quoted(&layout))
        }
        (_, Some(layout)) => {
            return Err(layout.diagnostic("TIMESTAMP_FORMAT is for a VARCHAR column"));
        }
        (Type::Text | Type::BigInt | Type::Int | Type::Timestamp, None) => {
            column_text(&column.name)
        }
        (other, None) => {
            return Err(time.diagnostic(format!(
                "a time is a BIGINT, a TIMESTAMP or a VARCHAR, but this column is {other}"
            )));
        }
    };
    relation.settings.insert("time".into(), text.into());
    Ok(())
}

fn set_window(
    relation: &mut Relation,
    kind: Option<At<String>>,
    size: Option<At<String>>,
) -> Outcome<()> {
    let Some(kind) = kind else {
        return size
            .map_or(Ok(()), |size| Err(size.diagnostic("WINDOW_SIZE goes with WINDOW_TYPE")));
    };
    let windows = match (&*kind.to_uppercase(), size) {
        _ if relation.is_table => {
            return Err(kind
                .unsupported("a table over windowed keys")
                .with_help("declare a STREAM of its updates"));
        }
        ("SESSION", None) => "session".to_owned(),
        ("TUMBLING" | "HOPPING", Some(size)) => format!("{}ms", duration(&size)?),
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
