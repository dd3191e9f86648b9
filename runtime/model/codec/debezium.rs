//! Debezium's change events, with or without the schema that Kafka Connect wraps them in.

use anyhow::{Context, Result, bail, ensure};

use crate::diagnostic::excerpt;
use crate::fields::Name;
use crate::json::{self, Members};
use crate::types::moment::{self, MICROSECOND, MILLISECOND, Nanos};
use crate::types::{decimal, whole};

/// What PostgreSQL's connector sends for a large value that has not changed, as text and as bytes.
const UNAVAILABLE: [&str; 2] =
    ["\"__debezium_unavailable_value\"", "\"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==\""];

/// The payload, and the schema if there is one.
fn unwrap(json: &str) -> (&str, Option<Members<'_>>) {
    let wrapper = json::members(json).ok().filter(|members| members.0.len() == 2);
    let parts =
        wrapper.and_then(|it| Some((it.get("payload")?, json::members(it.get("schema")?).ok())));
    parts.unwrap_or((json, None))
}

pub fn key(json: &str, out: &mut Vec<u8>) -> Result<()> {
    let (payload, schema) = unwrap(json);
    convert(payload, schema.as_ref(), out)
}

/// Appends the row that an event leaves or, for a delete, the one that was there. Says if it is that.
pub fn change(json: &str, out: &mut Vec<u8>) -> Result<bool> {
    let (payload, schema) = unwrap(json);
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
    let fields = schema.as_ref().map(fields).unwrap_or_default();
    convert(row, field(&fields, 0, side), out)?;
    Ok(side == "before")
}

/// Refuses a row that would overwrite a value with Debezium's stand-in for it.
pub fn check_whole(row: &str) -> Result<()> {
    if UNAVAILABLE.iter().any(|mark| row.contains(mark))
        && let Some((name, _)) = json::members(row)?.0.iter().find(|it| UNAVAILABLE.contains(&it.1))
    {
        bail!(
            "the change event lacks the value of `{}`; give the table REPLICA IDENTITY FULL",
            Name(name)
        );
    }
    Ok(())
}

fn fields<'a>(schema: &Members<'a>) -> Vec<Members<'a>> {
    let fields = schema.get("fields").and_then(|it| json::elements(it).ok()).unwrap_or_default();
    fields.into_iter().filter_map(|field| json::members(field).ok()).collect()
}

/// It is nearly always at the same place as in the payload.
fn field<'a, 'j>(fields: &'a [Members<'j>], place: usize, name: &str) -> Option<&'a Members<'j>> {
    let is_it = |field: &&Members| {
        field.get("field").is_some_and(|it| json::text(it).is_ok_and(|it| it == name))
    };
    fields.get(place).into_iter().chain(fields.iter().take(2000)).find(is_it)
}

/// Appends a value with its logical types spelled out.
fn convert(value: &str, schema: Option<&Members>, out: &mut Vec<u8>) -> Result<()> {
    let Some(schema) = schema.filter(|_| value != "null") else {
        json::compact(value, out);
        return Ok(());
    };
    let count = |unit: Nanos| {
        whole::<i64>(value).map(|it| Nanos::from(it) * unit).context("it is no whole number")
    };
    let name = schema.get("name").unwrap_or_default().trim_matches('"');
    let name = ["io.debezium.time.", "io.debezium.data.", "org.apache.kafka.connect.data."]
        .iter()
        .find_map(|it| name.strip_prefix(it));
    match (name.unwrap_or_default(), value.as_bytes()) {
        ("Decimal", [b'"', ..]) => {
            let scale = schema
                .get("parameters")
                .and_then(|it| whole(json::members(it).ok()?.get("scale")?));
            decimal::write_from_bytes(&json::bytes(value)?, scale.context("it has no scale")?, out)
        }
        ("VariableScaleDecimal", _) => {
            let parts = json::members(value)?;
            let (digits, scale) = parts
                .get("value")
                .zip(parts.get("scale").and_then(whole))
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
            let (fields, members) = (fields(schema), json::members(value)?.0);
            let members =
                members.iter().enumerate().map(|(place, member)| (&member.0, (place, member)));
            json::write_object(members, out, |(place, (name, value)), out| {
                convert(value, field(&fields, place, name), out)
                    .with_context(|| format!("`{}`", Name(name)))
            })
        }
        (_, [b'[', ..]) => {
            let items = schema.get("items").and_then(|it| json::members(it).ok());
            json::write_array(json::elements(value)?, out, |item, out| {
                convert(item, items.as_ref(), out)
            })
        }
        _ => convert(value, None, out),
    }
}
