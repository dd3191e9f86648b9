//! Compares how two versions' sinks encode. Records are compared before they are encoded, since a
//! candidate registers no schema, so the records cannot show such a difference.

use std::collections::BTreeMap;

use weir_model::codec::{Coding, TopicCoding};
use weir_plan::{KeyFormat, OperatorSpec, Plan, Sink};

use super::report::{Example, ShadowReport, Subject, clip};

/// One difference for each topic that both versions write, and would write other bytes to.
pub fn differences(live: &Plan, candidate: &Plan) -> ShadowReport {
    let mut report = ShadowReport::default();
    let candidate_sinks = sinks(candidate);
    for (topic, live) in sinks(live) {
        let Some(&candidate) = candidate_sinks.get(topic) else { continue };
        if live.coding.is_plain() && candidate.coding.is_plain() {
            continue;
        }
        let pairs = settings(live).into_iter().zip(settings(candidate));
        for ((name, live), (_, candidate)) in pairs.filter(|(one, other)| one != other) {
            let values = [live, candidate].map(|value| Some(clip(value.as_bytes())));
            report.add_difference(
                Subject::Output,
                &format!("the encoding of topic `{topic}`"),
                || Example::new(Some(name.as_bytes()), values),
            );
        }
    }
    report
}

/// A plan's sinks, by topic.
fn sinks(plan: &Plan) -> BTreeMap<&str, &Sink> {
    plan.operators().filter_map(OperatorSpec::sink).map(|sink| (&*sink.topic, sink)).collect()
}

/// All that decides the bytes of a record, with the manifest's name for each setting.
fn settings(sink: &Sink) -> [(&'static str, String); 10] {
    let TopicCoding {
        topic: _,
        key,
        value,
        uses_registry: is_framed,
        naming,
        delimiter,
        windows,
        has_guest_codec: is_custom,
    } = &*sink.coding;
    let windowed =
        sink.feeds.iter().map(|feed| feed.key_format).find(|&format| format != KeyFormat::Text);
    [
        ("format", value.encoding.to_string()),
        ("key-format", key.encoding.to_string()),
        ("schema", schema(value)),
        ("key-schema", schema(key)),
        ("registry", is_framed.to_string()),
        ("subject-naming", format!("{naming:?}")),
        ("delimiter", char::from(*delimiter).into()),
        ("windowed-keys", format!("{windowed:?}, {windows:?}")),
        ("encode", is_custom.to_string()),
        ("retractions", sink.feeds.iter().any(|feed| feed.retractions).to_string()),
    ]
}

/// The columns and the schema, on one line.
fn schema(Coding { encoding: _, schema, selector: wanted, message, columns }: &Coding) -> String {
    let columns = columns.iter().flatten().map(|(name, kind)| format!("{name} {kind}"));
    let texts = schema.iter().flat_map(|schema| {
        let references = schema.source.references.iter().map(|(_, text)| text);
        [&schema.source.text].into_iter().chain(references)
    });
    let texts = texts.map(|text| Vec::from_iter(text.split_whitespace()).join(" "));
    let names = wanted.iter().map(ToString::to_string).chain(message.clone());
    Vec::from_iter(columns.chain(names).chain(texts)).join(", ")
}
