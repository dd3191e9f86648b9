//! Debezium's change events, with or without the schema that Kafka Connect wraps them in.

use anyhow::{Context, Result, bail, ensure};

use crate::diagnostic::excerpt;
use crate::identifier::FieldName;
use crate::json::{self, Members};
use crate::types::moment::{self, MICROSECOND, MILLISECOND, Nanos};
use crate::types::{decimal, parse_integer};

/// How many of a schema's fields are searched for a field that is not at its usual index.
const MAX_FIELDS_SEARCHED: usize = 2000;

/// What PostgreSQL's connector sends for a large value that has not changed, as text and as bytes.
const UNAVAILABLE: [&str; 2] =
    ["\"__debezium_unavailable_value\"", "\"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==\""];

/// Takes Kafka Connect's wrapper apart into the payload, and the schema if there is one.
fn split_wrapper(json: &str) -> (&str, Option<Members<'_>>) {
    let wrapper = json::members(json).ok().filter(|members| members.0.len() == 2);
    let parts = wrapper.and_then(|members| {
        Some((members.get("payload")?, json::members(members.get("schema")?).ok()))
    });
    parts.unwrap_or((json, None))
}

/// Appends the columns of a change event's key.
pub fn write_key(json: &str, out: &mut Vec<u8>) -> Result<()> {
    let (payload, schema) = split_wrapper(json);
    convert(payload, schema.as_ref(), out)
}

/// Appends the row after a change event or, for a delete, the row before it. Returns whether it is a delete.
pub fn write_row(json: &str, out: &mut Vec<u8>) -> Result<bool> {
    let (payload, schema) = split_wrapper(json);
    if payload == "null" {
        out.extend_from_slice(b"null");
        return Ok(true);
    }
    let event = json::members(payload).unwrap_or_default();
    let side = match event.get("op") {
        Some(r#""c""# | r#""u""# | r#""r""#) => "after",
        Some(r#""d""#) => "before",
        Some(r#""t""#) => bail!(
            "the table was truncated, which cannot be followed; have the connector skip that, or start afresh"
        ),
        _ => bail!(
            "{} is not a Debezium change event; if the connector unwraps them, set `format = \"json\"`",
            excerpt(payload)
        ),
    };
    let row = event.get(side).unwrap_or("null");
    ensure!(row != "null" || side == "before", "the change event has no `after`");
    let fields = schema.as_ref().map(field_schemas).unwrap_or_default();
    convert(row, find_field(&fields, 0, side), out)?;
    Ok(side == "before")
}

/// Refuses a row that would overwrite a value with Debezium's stand-in for it.
pub fn check_available(row: &str) -> Result<()> {
    if UNAVAILABLE.iter().any(|mark| row.contains(mark))
        && let Some((name, _)) =
            json::members(row)?.0.iter().find(|(_, value)| UNAVAILABLE.contains(value))
    {
        bail!(
            "the change event lacks the value of `{}`; give the table REPLICA IDENTITY FULL",
            FieldName(name)
        );
    }
    Ok(())
}

/// The schemas of a struct's fields.
fn field_schemas<'a>(schema: &Members<'a>) -> Vec<Members<'a>> {
    let fields =
        schema.get("fields").and_then(|list| json::elements(list).ok()).unwrap_or_default();
    fields.into_iter().filter_map(|field| json::members(field).ok()).collect()
}

/// Finds a field's schema by name. It is nearly always at the same index as the field is in the payload.
fn find_field<'a, 'j>(
    fields: &'a [Members<'j>],
    index: usize,
    name: &str,
) -> Option<&'a Members<'j>> {
    let has_name = |field: &&Members| {
        field.get("field").is_some_and(|own| json::text(own).is_ok_and(|own| own == name))
    };
    fields.get(index).into_iter().chain(fields.iter().take(MAX_FIELDS_SEARCHED)).find(has_name)
}

/// Appends a value with its logical types spelled out.
fn convert(value: &str, schema: Option<&Members>, out: &mut Vec<u8>) -> Result<()> {
    let Some(schema) = schema.filter(|_| value != "null") else {
        json::compact(value, out);
        return Ok(());
    };
    let count = |unit: Nanos| {
        parse_integer::<i64>(value)
            .map(|count| Nanos::from(count) * unit)
            .context("it is no whole number")
    };
    let name = schema.get("name").unwrap_or_default().trim_matches('"');
    let name = ["io.debezium.time.", "io.debezium.data.", "org.apache.kafka.connect.data."]
        .iter()
        .find_map(|package| name.strip_prefix(package));
    match (name.unwrap_or_default(), value.as_bytes()) {
        ("Decimal", [b'"', ..]) => {
            let scale = schema.get("parameters").and_then(|parameters| {
                parse_integer(json::members(parameters).ok()?.get("scale")?)
            });
            decimal::write_from_bytes(&json::bytes(value)?, scale.context("it has no scale")?, out)
        }
        ("VariableScaleDecimal", _) => {
            let parts = json::members(value)?;
            let (digits, scale) = parts
                .get("value")
                .zip(parts.get("scale").and_then(parse_integer))
                .context("it has no scale")?;
            decimal::write_from_bytes(&json::bytes(digits)?, scale, out)
        }
        ("Date", _) => moment::write_date(count(1)?.try_into()?, out),
        ("Time", _) => moment::write_time_of_day(count(MILLISECOND)?, out),
        ("MicroTime", _) => moment::write_time_of_day(count(MICROSECOND)?, out),
        ("NanoTime", _) => moment::write_time_of_day(count(1)?, out),
        ("MicroTimestamp", _) => moment::write_instant(count(MICROSECOND)?, true, out),
        ("NanoTimestamp", _) => moment::write_instant(count(1)?, true, out),
        (_, [b'{', ..]) => {
            let fields = field_schemas(schema);
            let members = json::members(value)?.0;
            let members =
                members.iter().enumerate().map(|(index, member)| (&member.0, (index, member)));
            json::write_object(members, out, |(index, (name, value)), out| {
                convert(value, find_field(&fields, index, name), out)
                    .with_context(|| format!("`{}`", FieldName(name)))
            })
        }
        (_, [b'[', ..]) => {
            let items = schema.get("items").and_then(|items| json::members(items).ok());
            json::write_array(json::elements(value)?, out, |item, out| {
                convert(item, items.as_ref(), out)
            })
        }
        _ => convert(value, None, out),
    }
}
