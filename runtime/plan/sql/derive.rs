//! `CREATE STREAM … AS SELECT` and `CREATE TABLE … AS SELECT`.

use weir_model::codec::RecordPart;

use super::SqlResult;
use super::ast::{CreateRelation, Query};
use super::catalog::{Relation, find_relation, noun};
use super::compiler::Compiler;
use super::declare::{check_name, set_time};
use super::properties::{Properties, encoding, set_encodings};
use super::query::{QueryPurpose, compile_query};

/// Adds the steps of the statement's query, and returns the relation that they produce. The last step has the
/// relation's name. The caller adds the sink.
pub fn derive_relation(
    create: &CreateRelation,
    query: &Query,
    compiler: &mut Compiler,
) -> SqlResult<Relation> {
    check_name(&create.name)?;
    let mut relation = compile_query(query, &create.name, QueryPurpose::Create, compiler)?.relation;
    if relation.is_table != create.is_table {
        let noun = noun(relation.is_table);
        return Err(create
            .name
            .diagnostic(format!("this query makes a {noun}"))
            .with_help(format!("write CREATE {}", noun.to_uppercase())));
    }
    // As in ksqlDB, the formats default to those of the relation in FROM.
    let from = find_relation(&compiler.relations, &query.from.name)?;
    relation.key_format =
        inherit_format(&from.key_format, &relation, RecordPart::Key).unwrap_or("TEXT").into();
    relation.value_format =
        inherit_format(&from.value_format, &relation, RecordPart::Value).unwrap_or("JSON").into();

    let mut properties = Properties::new(&create.properties)?;
    relation.topic =
        properties.take("KAFKA_TOPIC").map_or(create.name.inner.clone(), |topic| topic.inner);
    properties.take_custom_codec(&mut relation, "VALUE_ENCODER", "encode", compiler.functions)?;
    properties.take_formats(&mut relation)?;
    if relation.value_format == "DELIMITED"
        && let Some(delimiter) = from.settings.get("delimiter")
    {
        relation.settings.entry("delimiter").or_insert(delimiter.clone());
    }
    take_sink_settings(&mut properties, &mut relation)?;
    let location = properties.location.clone();
    properties.finish()?;
    set_encodings(&mut relation, &location)?;
    Ok(relation)
}

/// Returns an input's `format` if a part of `relation` can be written in it.
fn inherit_format<'a>(format: &'a str, relation: &Relation, part: RecordPart) -> Option<&'a str> {
    let is_usable = !matches!(format, "DEBEZIUM" | "CUSTOM")
        && encoding(format, part, &relation.columns_of(part)).is_some();
    is_usable.then_some(format)
}

/// Takes the properties, other than the formats, that say how a relation's topic is written.
fn take_sink_settings(properties: &mut Properties, relation: &mut Relation) -> SqlResult<()> {
    if let Some(count) = properties.take_integer("PARTITIONS")? {
        relation.settings.insert("partitions".into(), count.into());
    }
    if let Some(naming) = properties.take("SUBJECT_NAMING") {
        relation
            .settings
            .insert("subject-naming".into(), naming.to_lowercase().replace('_', "-").into());
    }
    if properties.take_flag("WINDOWED_KEYS")? {
        // The size is for whoever reads the topic later. Only a session window has none.
        let size = relation.window.as_ref().and_then(|window| {
            ["tumbling", "hopping", "keys"].iter().find_map(|kind| window.get(*kind))
        });
        relation.settings.insert("windowed-keys".into(), size.cloned().unwrap_or("session".into()));
    }
    let time_column = properties.take("TIMESTAMP");
    let time_pattern = properties.take("TIMESTAMP_FORMAT");
    set_time(relation, time_column, time_pattern)?;
    if let Some(unit) = properties.take("TIME_UNIT") {
        relation.settings.insert("time-unit".into(), unit.to_lowercase().into());
    }
    Ok(())
}
