//! Taking over from Kafka Streams, by the manifest and the steps of `docs/kafka-streams.md`.

use std::collections::BTreeMap;

use super::rig::{App, Message, Topic, Writer, broker, stop};
use crate::support::{Scratch, peer, repo, wait_for};

const OLD_GROUP: &str = "page-counter";
const NEW_GROUP: &str = "weir.default.views";

/// The producer, which knows nothing of the cut-over.
struct Views {
    topic: Topic,
    writer: Writer,
    sent: BTreeMap<String, i64>,
}

impl Views {
    /// Views of pages that are always read, and of one that is read only in this phase.
    fn send(&mut self, phase: &str) {
        let pages = ["/", "/", "/cart", "/help", "/café", "/search", phase];
        pages.iter().for_each(|&page| *self.sent.entry(page.into()).or_default() += 1);
        let view = |(user, page)| Message::new(page).keyed(&format!("user-{user}"));
        self.writer.send(&self.topic, (self.sent["/"]..).zip(pages).map(view));
    }

    /// Sends views until Weir has committed some of those that this call sent.
    fn send_until_read(&mut self, phase: &str) {
        let before = self.topic.ends();
        wait_for("Weir to catch up", || {
            self.send(phase);
            let read = self.topic.committed(NEW_GROUP);
            read.iter().zip(&before).all(|(read, before)| read > before).then_some(())
        });
    }

    fn total(&self) -> usize {
        self.sent.values().sum::<i64>() as usize
    }
}

fn documented_manifest() -> String {
    let page = std::fs::read_to_string(repo("docs/kafka-streams.md")).unwrap();
    page.split_once("```toml\n").unwrap().1.split_once("```").unwrap().0.into()
}

fn without_uncounted(manifest: &str) -> String {
    let kept = manifest.split("\n\n").filter(|table| !table.starts_with("[source.uncounted]"));
    Vec::from_iter(kept).join("\n\n").replace(r#"["pages", "uncounted"]"#, r#""pages""#)
}

/// Every page has the counts from 1 to its number of views, in order, and on one partition.
#[track_caller]
fn assert_every_count_once(output: &Topic, views: &Views) {
    let mut last = BTreeMap::new();
    for message in output.read() {
        let count = i64::from_be_bytes(message.value.as_deref().unwrap().try_into().unwrap());
        let page = message.key_text();
        let (before, partition) = last
            .insert(page.to_owned(), (count, message.partition))
            .unwrap_or((0, message.partition));
        assert_eq!((count, message.partition), (before + 1, partition), "{page}");
    }
    let totals = BTreeMap::from_iter(last.into_iter().map(|(page, (count, _))| (page, count)));
    assert_eq!(totals, views.sent);
}

#[test]
fn every_running_count_is_written_once_across_the_cut_over() {
    let [input, repartition, output] =
        ["page-views", "page-counter-by-page-repartition", "views-per-page"]
            .map(|name| Topic { name: name.into() });
    input.create(3, &[]);
    output.create(3, &[]);
    let mut views = Views { topic: input.clone(), writer: Writer::new(&[]), sent: BTreeMap::new() };
    let (scratch, manifest) = (Scratch::new(), documented_manifest());
    scratch.write("app.toml", &manifest);
    scratch.run(&["check"]).ok();

    views.send("/before");
    let old = format!("peer cutover.PageCounter --brokers {} --stop-after 500", broker().plaintext);
    let old = std::thread::spawn(move || peer(&old, [""; 0]));
    wait_for("Kafka Streams to stop", || {
        views.send("/during");
        old.is_finished().then_some(())
    });
    old.join().unwrap();
    views.send("/between");

    // It has left work in each place that the manifest takes it from.
    let (counted, offsets) = (output.read().len(), input.committed(OLD_GROUP));
    let read = offsets.iter().sum::<i64>() as usize;
    assert!(500 <= counted && counted < read && read < views.total(), "{counted}, {read}");

    let node = scratch.start(&App::arguments("data", &[]));
    views.send_until_read("/after");
    output.wait_for(views.total());
    stop(node);
    assert_every_count_once(&output, &views);

    scratch.write("app.toml", without_uncounted(&manifest));
    let node = scratch.start(&App::arguments("data", &[]));
    views.send_until_read("/before");
    repartition.delete();
    views.send_until_read("/tidied");
    output.wait_for(views.total());
    stop(node);
    assert_every_count_once(&output, &views);
    assert_eq!(input.committed(OLD_GROUP), offsets);
}
