//! Queries and their pages as they travel over HTTP.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use utoipa::{IntoParams, ToSchema};

use weir_model::format::as_one_line;
use weir_model::record::wire;
use weir_model::types::Format;

use super::ApiError;
use super::query::{Page, Query, Row, RowPosition};

/// A [`Query`] as the parameters of a URL.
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
    /// The `next` of the previous page.
    pub page: Option<String>,
    /// Read only these partitions, with commas between them.
    pub partitions: Option<String>,
    /// Keys in the query, and keys and values in the answer, are all in base64.
    pub base64: Option<bool>,
    /// Read only this node's tasks, and ask no other node.
    pub local: Option<bool>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Page)]
pub struct PageText {
    pub rows: Vec<RowText>,
    /// Give this as `page` to get the next page. It is null on the last page.
    pub next: Option<String>,
}

/// One entry of a store. Bytes that are not UTF-8 go in `key_base64` or `value_base64`.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Row)]
pub struct RowText {
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_base64: Option<String>,
    /// The value as JSON, if it parses as JSON and the store has no other format. Otherwise the value as text.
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
    /// Keys are in base64, in the query and in its answer, so that no byte is lost.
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
            page: query.after.as_ref().map(encode_page_token),
            partitions: query.partitions.as_ref().map(list),
            base64: Some(true),
            local: Some(query.is_local),
        }
    }

    pub(super) fn parse(self) -> Result<Query, ApiError> {
        if self.key.is_some() && (self.from.is_some() || self.to.is_some()) {
            return Err(ApiError::invalid("give `key`, or `from` and `to`, but not both"));
        }
        let bytes =
            |key: String| if self.base64 == Some(true) { decode(&key) } else { Ok(key.into()) };
        let numbers = |list: String| {
            let numbers = list.split(',').map(str::parse).collect::<Result<_, _>>();
            numbers.map_err(|_| {
                ApiError::invalid("`partitions` takes numbers, with commas between them")
            })
        };
        let position = |page: String| {
            decode_page_token(&page)
                .map_err(|_| ApiError::invalid("`page` is not the `next` of a page"))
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
            let (key, key_base64) = text(key);
            let (value, value_base64) = text(value);
            let value = value.and_then(json);
            let (window_start, window_end) = window.unzip();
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
        let next = page.next.and_then(|query| query.after).as_ref().map(encode_page_token);
        Self { rows: page.rows.into_iter().map(row).collect(), next }
    }

    /// Decodes a page that was asked for in base64. Returns its rows, and whether there may be more.
    pub fn parse(self) -> Result<(Vec<Row>, bool), ApiError> {
        let row = |row: RowText| {
            Ok(Row {
                key: decode(&row.key_base64.unwrap_or_default())?,
                value: decode(&row.value_base64.unwrap_or_default())?,
                window: row.window_start.zip(row.window_end),
                timestamp: row.timestamp,
                partition: row.partition,
            })
        };
        Ok((self.rows.into_iter().map(row).collect::<Result<_, ApiError>>()?, self.next.is_some()))
    }
}

fn decode(text: &str) -> Result<Vec<u8>, ApiError> {
    BASE64_STANDARD
        .decode(text)
        .map_err(|error| ApiError::invalid(format!("a key is not base64: {error}")))
}

/// The text that a client gives back as `page`, to go on after the row at this position.
fn encode_page_token(RowPosition { key, window, partition }: &RowPosition) -> String {
    let mut bytes = Vec::new();
    wire::put_number(&mut bytes, *partition);
    wire::put_bytes(&mut bytes, Some(key));
    if let Some((start, end)) = *window {
        wire::put_number(&mut bytes, start);
        wire::put_number(&mut bytes, end);
    }
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

fn decode_page_token(token: &str) -> anyhow::Result<RowPosition> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(token)?;
    let mut reader = wire::Reader(&bytes);
    let partition = reader.number()?;
    let key = reader.bytes()?.unwrap_or_default();
    let window = if reader.is_empty() { None } else { Some((reader.number()?, reader.number()?)) };
    Ok(RowPosition { key: key.to_vec(), window, partition })
}
