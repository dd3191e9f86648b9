//! Queries and their pages as they travel over HTTP.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use utoipa::{IntoParams, ToSchema};

use weir_model::format::as_one_line;
use weir_model::record::wire;
use weir_model::types::Format;

use super::Refusal;
use super::query::{Page, Part, Position, Query, Row};

#[derive(Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct QueryText {
    /// One key.
    pub key: Option<String>,
    /// The first key of a range, in byte order.
    pub from: Option<String>,
    /// The last key of a range.
    pub to: Option<String>,
    /// The earliest start of a window, in milliseconds since 1970.
    pub window_from: Option<i64>,
    /// The latest start of a window.
    pub window_to: Option<i64>,
    /// The most rows in the page: 100 by default, and at most 10,000.
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub page: Option<String>,
    /// Read only these partitions, with commas between them.
    pub partitions: Option<String>,
    /// Keys in the query, and keys and values in the answer, are all in base64.
    pub base64: Option<bool>,
    /// Ask no other node.
    pub local: Option<bool>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Page)]
pub struct PageText {
    pub rows: Vec<RowText>,
    /// Give this as `page` for more. The last page has none.
    pub next: Option<String>,
}

/// Bytes that are not UTF-8 go in `key_base64` or `value_base64`.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Row)]
pub struct RowText {
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_base64: Option<String>,
    /// JSON where it parses as that, unless the store's format is another; otherwise text.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<serde_json::Value>)]
    value: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    window_start: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    window_end: Option<i64>,
    timestamp: Option<i64>,
    partition: u32,
}

impl QueryText {
    /// In base64, so that nothing is lost.
    pub(super) fn new(query: &Query) -> Self {
        let list =
            |numbers: &Vec<u32>| Vec::from_iter(numbers.iter().map(u32::to_string)).join(",");
        Self {
            key: None,
            from: query.from.as_ref().map(|key| BASE64_STANDARD.encode(key)),
            to: query.to.as_ref().map(|key| BASE64_STANDARD.encode(key)),
            window_from: query.window_from,
            window_to: query.window_to,
            limit: query.limit,
            page: query.after.as_ref().map(token),
            partitions: query.partitions.as_ref().map(list),
            base64: Some(true),
            local: Some(query.is_local),
        }
    }

    pub(super) fn parse(self) -> Result<Query, Refusal> {
        if self.key.is_some() && (self.from.is_some() || self.to.is_some()) {
            return Err(Refusal::invalid("give `key`, or `from` and `to`, but not both"));
        }
        let bytes =
            |key: String| if self.base64 == Some(true) { decode(&key) } else { Ok(key.into()) };
        let numbers = |list: String| {
            let numbers = list.split(',').map(str::parse).collect::<Result<_, _>>();
            numbers.map_err(|_| {
                Refusal::invalid("`partitions` takes numbers, with commas between them")
            })
        };
        let position = |page: String| {
            position(&page).map_err(|_| Refusal::invalid("`page` is not the `next` of a page"))
        };
        Ok(Query {
            from: self.from.or(self.key.clone()).map(bytes).transpose()?,
            to: self.to.or(self.key).map(bytes).transpose()?,
            window_from: self.window_from,
            window_to: self.window_to,
            limit: self.limit,
            after: self.page.map(position).transpose()?,
            partitions: self.partitions.map(numbers).transpose()?,
            is_local: self.local == Some(true),
        })
    }
}

impl PageText {
    pub(super) fn new(page: Page, format: Option<Format>, is_base64: bool) -> Self {
        let text = |bytes: Vec<u8>| match str::from_utf8(&bytes) {
            Ok(text) if !is_base64 => (Some(text.to_owned()), None),
            _ => (None, Some(BASE64_STANDARD.encode(bytes))),
        };
        let json = |text: String| {
            let line =
                format.is_none_or(|it| it == Format::Json).then(|| as_one_line(&text)).flatten();
            line.map_or_else(|| to_raw_value(&text), RawValue::from_string).ok()
        };
        let row = |Row { key, value, window, timestamp, partition }| {
            let ((key, key_base64), (value, value_base64)) = (text(key), text(value));
            let (value, (window_start, window_end)) = (value.and_then(json), window.unzip());
            RowText {
                key,
                key_base64,
                value,
                value_base64,
                window_start,
                window_end,
                timestamp,
                partition,
            }
        };
        let next = page.next.and_then(|query| query.after).as_ref().map(token);
        Self { rows: page.rows.into_iter().map(row).collect(), next }
    }

    /// Of a page that was asked for in base64.
    pub fn parse(self) -> Result<Part, Refusal> {
        let row = |row: RowText| {
            Ok(Row {
                key: decode(&row.key_base64.unwrap_or_default())?,
                value: decode(&row.value_base64.unwrap_or_default())?,
                window: row.window_start.zip(row.window_end),
                timestamp: row.timestamp,
                partition: row.partition,
            })
        };
        Ok((self.rows.into_iter().map(row).collect::<Result<_, Refusal>>()?, self.next.is_some()))
    }
}

fn decode(text: &str) -> Result<Vec<u8>, Refusal> {
    BASE64_STANDARD
        .decode(text)
        .map_err(|error| Refusal::invalid(format!("a key is not base64: {error}")))
}

fn token((key, window, partition): &Position) -> String {
    let mut bytes = Vec::new();
    wire::put_number(&mut bytes, *partition);
    wire::put_bytes(&mut bytes, Some(key));
    window
        .iter()
        .flat_map(|&(start, end)| [start, end])
        .for_each(|time| wire::put_number(&mut bytes, time));
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

fn position(token: &str) -> anyhow::Result<Position> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(token)?;
    let mut reader = wire::Reader(&bytes);
    let (partition, key) = (reader.number()?, reader.bytes()?.unwrap_or_default());
    let window = if reader.is_empty() { None } else { Some((reader.number()?, reader.number()?)) };
    Ok((key.to_vec(), window, partition))
}
