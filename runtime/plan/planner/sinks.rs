//! Plans the operators that write the user's topics: sinks, and the topics for late records.

use std::sync::Arc;

use toml::Spanned;

use weir_model::codec::TopicCoding;
use weir_model::diagnostic::Diagnostic;
use weir_model::expr::{ProjectionSpec, Shape};
use weir_model::guest::Function;
use weir_model::types::Format;

use super::builder::{LateOutput, Planner, merge_all};
use super::graph::Owner;
use super::guests::codec_guest;
use super::stream::PlannedStream;
use super::transform::text;
use crate::manifest::document::SinkSection;
use crate::manifest::graph::StreamRef;
use crate::manifest::topic_formats::KeyFormatName;
use crate::topology::operators::{KeyFormat, OperatorKind, Sink, SinkFeed};
use crate::topology::windows::Windows;
use crate::values::Name;

/// A sink operator that is still to be added to the graph.
struct PendingSink {
    owner: Owner,
    input: PlannedStream,
    sink: Sink,
}

impl Planner<'_> {
    /// Plans all sinks, given what each reads. The sink operators are added after every other operator, which
    /// `cut` relies on.
    pub(super) fn sinks<'f>(
        &mut self,
        inputs: &[Vec<StreamRef>],
        functions: impl Fn(&str) -> &'f [Function],
    ) -> Result<(), Diagnostic> {
        let document = self.document;
        let mut pending = Vec::new();
        for ((name, section), from) in document.sink.iter().zip(inputs) {
            pending.push(self.prepare_sink(name, section, from, &functions)?);
        }
        for LateOutput { owner, stream, topic } in std::mem::take(&mut self.late_outputs) {
            let feeds = vec![SinkFeed {
                may_have_rows: stream.format() == Format::Json,
                retractions: true,
                is_late: true,
                ..SinkFeed::default()
            }];
            let coding = TopicCoding::new(&topic, stream.format().into()).into();
            let sink = Sink { topic, coding, is_compacted: false, feeds };
            pending.push(PendingSink { owner, input: stream, sink });
        }
        for PendingSink { owner, input, sink } in pending {
            let written = self.add(&owner, input, OperatorKind::Sink(sink));
            self.writer(&written)?.output_count = 0;
        }
        Ok(())
    }

    /// Adds the operators before a sink, which set the timestamps of its records and encode them.
    fn prepare_sink<'f>(
        &mut self,
        name: &Spanned<Name>,
        section: &SinkSection,
        from: &[StreamRef],
        functions: impl Fn(&str) -> &'f [Function],
    ) -> Result<PendingSink, Diagnostic> {
        let document = self.document;
        let streams = self.read_from(from, &section.from)?;
        let named_streams = streams.iter().zip(section.from.iter());
        let mut feeds = named_streams
            .map(|(stream, name)| sink_feed(section, stream, name))
            .collect::<Result<Vec<_>, _>>()?;

        let merged = merge_all(streams.clone())?;
        let endpoint = document.sink_endpoint(name, section);
        let has_windowed_keys = section.windowed_keys.as_ref().is_some_and(|set| *set.get_ref());
        let key_window = merged.windows.filter(|_| has_windowed_keys).map(Windows::key_window);
        let coding = Arc::new(endpoint.coding(merged.format().into(), key_window, self.schemas)?);
        let declared = Shape::of_columns(&coding.value.columns);
        for stream in &streams {
            let checked = stream.shape.check_dates(&declared, false);
            checked.map_err(|diagnostic| diagnostic.with_span(&name.span()))?;
        }
        for feed in &mut feeds {
            feed.may_have_rows &= coding.has_plain_values();
        }
        let guest = codec_guest(document, &endpoint, functions)?;
        let owner = self.add_owner(name, section.on_error.as_ref(), guest);

        let mut timestamped = Vec::new();
        for stream in streams {
            let parts = ProjectionSpec {
                time: section.time.as_ref().map(text),
                time_unit: section.time_unit,
                ..ProjectionSpec::default()
            };
            timestamped.push(self.transform(&owner, stream, parts, false)?);
        }
        let mut encoded = Vec::new();
        for mut stream in timestamped {
            if !coding.is_plain() {
                let encode =
                    OperatorKind::Encode { coding: coding.clone(), format: stream.format() };
                stream = self.add(&owner, stream, encode);
            }
            encoded.push(stream);
        }
        Ok(PendingSink {
            // Only the encoders call the guest.
            owner: Owner { guest: None, ..owner },
            input: merge_all(encoded)?,
            sink: Sink {
                topic: coding.topic.clone(),
                coding,
                is_compacted: section.compact,
                feeds,
            },
        })
    }
}

/// How a sink writes the stream that has this `name` in its `from`.
fn sink_feed(
    section: &SinkSection,
    stream: &PlannedStream,
    name: &Spanned<String>,
) -> Result<SinkFeed, Diagnostic> {
    let (span, key_format) = match (&section.key_format, &section.windowed_keys) {
        (_, Some(setting)) if *setting.get_ref() => (setting.span(), KeyFormat::KafkaStreams),
        (Some(setting), _) if let KeyFormatName::Windowed(format) = *setting.get_ref() => {
            (setting.span(), format)
        }
        _ => (name.span(), KeyFormat::Text),
    };
    if key_format != KeyFormat::Text && stream.windows.is_none() {
        let message = format!("`{name}` has no window to put in its keys");
        return Err(Diagnostic::new(message).with_span(&span).with_help("remove this"));
    }
    Ok(SinkFeed {
        may_have_rows: stream.format() == Format::Json,
        retractions: section.retractions,
        key_format,
        windows: stream.windows,
        is_late: false,
    })
}
