//! Windowed results in a compacted topic.

use serde_json::json;

use super::rows;
use crate::local::folder::{Folder, record};

fn compacted(sink: &str) -> Folder {
    let folder = Folder::probe(&format!(
        "source.in.topic = 'in'
         step.a = {{ from = 'in', window = {{ tumbling = '1s' }}, aggregate = {{ n = 'count(*)' }} }}
         step.b = {{ from = 'a', filter = 'n > 0' }}
         [sink.out]
         topic = 'out'
         {sink}"
    ));
    folder.weir("topic create out --compact").ok();
    folder.produce("in", &[1, 2, 1000].map(|time| record("k", time, json!(1))));
    folder
}

#[test]
fn a_compacted_topic_is_refused_unless_the_key_has_the_window() {
    let folder = compacted("from = 'b'");
    folder.weir("run . --until-end").says(1, &["`out` is compacted", "key-format = \"windowed\""]);
    assert_eq!(folder.consume("out").len(), 0);
}

#[test]
fn a_compacted_topic_keeps_the_last_result_of_each_window() {
    let folder = compacted("from = 'b'\nkey-format = 'windowed'");
    folder.weir("run . --until-end").ok();
    let out = rows(&folder.consume("out"), &["/key", "/value/n"]);
    assert_eq!(out, [json!(["k@0/1000", 2]), json!(["k@1000/2000", 1])]);
}
