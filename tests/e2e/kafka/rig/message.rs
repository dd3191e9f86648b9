//! A Kafka record, as it is on the wire.

use std::ffi::CStr;
use std::ptr;

use rdkafka::bindings as c;
use rdkafka::message::{BorrowedHeaders, BorrowedMessage, Headers, Message as _, OwnedHeaders};
use serde_json::{Value, json};

type Header = (Vec<u8>, Option<Vec<u8>>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// With none, the key decides.
    pub partition: Option<i32>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<Header>,
    /// With none, the present.
    pub timestamp: Option<i64>,
}

impl Message {
    pub fn new(value: impl ToString) -> Self {
        Self { value: Some(value.to_string().into()), ..Self::default() }
    }

    /// Has the probe's step `a` run these operations.
    pub fn script(operations: Value) -> Self {
        Self::new(json!({ "a": operations })).keyed("k")
    }

    pub fn keyed(self, key: &str) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    pub fn at(self, timestamp: i64) -> Self {
        Self { timestamp: Some(timestamp), ..self }
    }

    pub fn on(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    pub fn tombstone(key: &str) -> Self {
        Self::default().keyed(key)
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(self.text()).unwrap()
    }

    pub fn key_text(&self) -> &str {
        text(&self.key)
    }

    pub fn text(&self) -> &str {
        text(&self.value)
    }

    pub fn header(&self, wanted: &str) -> &str {
        text(&self.headers.iter().find(|(name, _)| name == wanted.as_bytes()).unwrap().1)
    }

    /// One finding of a probe's report; null if it has none of that name.
    pub fn finding(&self, name: &str) -> Value {
        serde_json::from_str::<Value>(self.text()).unwrap()["report"][name].take()
    }

    pub(super) fn read(message: &BorrowedMessage) -> Self {
        Self {
            partition: Some(message.partition()),
            key: message.key().map(Vec::from),
            value: message.payload().map(Vec::from),
            headers: message.headers().map_or_else(Vec::new, read_headers),
            timestamp: Some(message.timestamp().to_millis().unwrap_or(-1)),
        }
    }

    pub(super) fn native_headers(&self) -> OwnedHeaders {
        let headers = OwnedHeaders::new();
        for (name, value) in &self.headers {
            let (value, size) =
                value.as_ref().map_or((ptr::null(), 0), |value| (value.as_ptr(), value.len()));
            // SAFETY: the list is ours alone, and it copies the name and the value.
            unsafe {
                c::rd_kafka_header_add(
                    native(headers.as_borrowed()),
                    name.as_ptr().cast(),
                    name.len() as isize,
                    value.cast(),
                    size as isize,
                );
            }
        }
        headers
    }
}

fn text(bytes: &Option<Vec<u8>>) -> &str {
    str::from_utf8(bytes.as_ref().unwrap()).unwrap()
}

/// librdkafka's own list, since the wrapper handles only names that are UTF-8.
fn native(headers: &BorrowedHeaders) -> *mut c::rd_kafka_headers_t {
    ptr::from_ref(headers).cast_mut().cast()
}

fn read_headers(headers: &BorrowedHeaders) -> Vec<Header> {
    let read = |index| {
        let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
        // SAFETY: the index is in range, and the list outlives the copying.
        unsafe {
            c::rd_kafka_header_get_all(native(headers), index, &mut name, &mut value, &mut size);
            let value = (!value.is_null()).then(|| std::slice::from_raw_parts(value.cast(), size));
            (CStr::from_ptr(name).to_bytes().to_vec(), value.map(Vec::from))
        }
    };
    (0..headers.count()).map(read).collect()
}
