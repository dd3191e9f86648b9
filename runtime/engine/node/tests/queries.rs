//! What a query reads is what the steps hold, in the order of the user's keys.

use std::collections::BTreeMap;

use anyhow::Result;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use weir_log::Output;
use weir_model::record::Record;
use weir_plan::Window;

use super::rig::Rig;
use crate::node::test_driver::TestDriver;
use crate::operators::{Selection, StoredRow};
use crate::query::QueryableStore;

const KEYS: [&[u8]; 12] = [
    b"",
    b"\0",
    b"\0\0",
    b"\x01",
    b"\x02",
    b"key",
    b"key\0",
    b"key\0\xff",
    b"key\x01",
    b"key2",
    b"z",
    b"\xff\xff",
];

const INPUTS: &str = "source.a.topic = 'a#'\ntable.t.topic = 't#'\ntable.v = { topic = 'v#', history = '1h' }\ntable.g = { topic = 'g#', global = true }";

/// Each step emits every change of its rows, and no window closes.
const STEPS: [(&str, &str); 12] = [
    (
        "total",
        "from = 'a', aggregate = { n = 'count(*)', all = 'concat(v)', set = 'collect_set(v)' }",
    ),
    ("parity", "from = 't', group-by = 'v % 2', aggregate = { n = 'count(*)', most = 'max(v)' }"),
    (
        "tumble",
        "from = 'a', window = { tumbling = '10ms', offset = '7ms', grace = '1h' }, aggregate = { n = 'sum(v)' }, emit = 'per-commit'",
    ),
    (
        "hop",
        "from = 'a', window = { hopping = '10ms', advance = '4ms', grace = '1h' }, aggregate = { n = 'sum(v)' }, having = 'n % 3 > 0', select = { twice = 'n * 2', loud = 'shout(CAST(window_end AS TEXT))' }",
    ),
    (
        "slide",
        "from = 'a', window = { sliding = '6ms', grace = '1h' }, aggregate = { all = 'concat(v)' }",
    ),
    (
        "visit",
        "from = 'a', window = { session = '3ms', grace = '1h' }, aggregate = { all = 'collect(v)' }",
    ),
    (
        "wall",
        "from = 'a', window = { tumbling = '1h', time = 'processing' }, aggregate = { n = 'count(*)' }",
    ),
    (
        "panes",
        "from = 'a', window = { tumbling = '10ms', grace = '1h' }, aggregate = { n = 'sum(v)' }, emit = { early = 'record', late = 'record', mode = 'retracting' }",
    ),
    ("last", "from = 'a', as = 'table'"),
    ("big", "from = 't', filter = 'v > 1'"),
    ("pair", "from = 'big', join = { with = 'total' }, as = 'table'"),
    ("kept", "from = 'visit', as = 'table'"),
];

/// The values of a store's rows, by key and window.
type Values = BTreeMap<(Vec<u8>, Option<(i64, i64)>), Vec<u8>>;

struct App {
    run: TestDriver,
    written: Vec<Output>,
    _rig: Rig,
}

impl App {
    /// Each step has a sink of its own name.
    fn new(steps: &[(&str, &str)]) -> Self {
        let steps = steps.iter().map(|(name, step)| format!("\nstep.{name} = {{ {step} }}\nsink.{name} = {{ from = '{name}', topic = '{name}' }}"));
        let mut rig = Rig::new();
        let run = rig.start(&format!("{INPUTS}{}", String::from_iter(steps)), &[], 512);
        Self { run, written: Vec::new(), _rig: rig }
    }

    fn write(&mut self, input: &str, key: &[u8], timestamp: i64, value: Option<&str>) {
        let record = Record {
            key: Some(key),
            value: value.map(str::as_bytes),
            timestamp,
            ..Record::default()
        };
        self.run.write(&format!("{input}1"), record).unwrap();
    }

    fn run_until_idle(&mut self) {
        self.run.run_until_idle(&mut self.written).unwrap();
    }

    /// Gives every input the same records, and returns them as a plain and as a versioned table.
    fn fill(&mut self, random: &mut StdRng) -> [Values; 2] {
        let mut records = Vec::new();
        for n in 0..120 {
            let key = *KEYS.choose(random).unwrap();
            let time = n / 2 + random.random_range(0..14);
            let value = Some(random.random_range(0..6))
                .filter(|&v| v > 0)
                .map(|v| json!({ "v": v }).to_string());
            for input in ["a", "t", "v", "g"] {
                self.write(input, key, time, value.as_deref());
            }
            records.push((time, key, value));
        }
        self.run_until_idle();
        [false, true].map(|by_time| {
            records.sort_by_key(|&(time, ..)| if by_time { time } else { 0 });
            let last = BTreeMap::from_iter(records.iter().map(|(_, key, value)| (key, value)));
            let rows = last
                .into_iter()
                .filter_map(|(key, value)| Some(((key.to_vec(), None), value.clone()?.into())));
            rows.collect()
        })
    }

    fn stores(&self) -> Vec<QueryableStore> {
        QueryableStore::all(&self.run.setup.plan)
    }

    /// Reads a page of a store. With a `watermark`, the store is read as if that watermark had been committed
    /// before any expired entry was removed.
    fn read(
        &self,
        name: &str,
        selection: &Selection,
        watermark: Option<i64>,
    ) -> Result<(Vec<StoredRow>, bool)> {
        let store = self.stores().into_iter().find(|store| store.name == name).expect(name);
        let (shard, mut watermarks) = self.run.stored(&store.place);
        if let Some(watermark) = watermark {
            watermarks.fill(watermark);
        }
        store.read(&self.run.setup, 0, &shard, &watermarks, selection)
    }

    fn rows(&self, name: &str) -> Vec<StoredRow> {
        let (rows, has_more) = self.read(name, &everything(), None).unwrap();
        assert!(!has_more);
        rows
    }

    fn shown(&self, name: &str) -> Vec<String> {
        let text = String::from_utf8_lossy;
        let rows = self.rows(name);
        rows.iter()
            .map(|row| {
                format!("{} @{} {}", text(&row.key), row.timestamp.unwrap(), text(&row.value))
            })
            .collect()
    }

    fn last_emitted(&self, name: &str) -> Values {
        let outputs = self.written.iter().filter(|output| *output.to.topic == *name);
        let mut values = Values::new();
        for record in outputs.flat_map(|output| output.records.iter()) {
            let window =
                Window::from_headers(record.headers).map(|window| (window.start, window.end));
            let row_key = (record.key.unwrap().to_vec(), window);
            match record.value {
                Some(value) => values.insert(row_key, value.to_vec()),
                None => values.remove(&row_key),
            };
        }
        values
    }
}

fn everything() -> Selection {
    Selection { limit: usize::MAX, ..Selection::default() }
}

#[test]
fn rows_are_what_was_last_emitted_in_key_order() {
    for seed in 0..3 {
        let mut app = App::new(&STEPS);
        let [plain, versioned] = app.fill(&mut StdRng::seed_from_u64(seed));
        let steps = STEPS.map(|(name, _)| (name, app.last_emitted(name)));
        for (name, expected) in
            steps.into_iter().chain([("t", plain.clone()), ("g", plain), ("v", versioned)])
        {
            let rows = app.rows(name).into_iter().map(|row| ((row.key, row.window), row.value));
            assert!(!expected.is_empty(), "{name}, seed {seed}");
            assert_eq!(Vec::from_iter(rows), Vec::from_iter(expected), "{name}, seed {seed}");
        }
    }
}

#[test]
fn pages_of_any_selection_make_up_the_filtered_listing() {
    let mut app = App::new(&[&STEPS[..], &[("p", "from = 'a', process = 'plain', stores = { s = { seed = 'x#' }, s2 = { seed = 'y#' } }")]].concat());
    let random = &mut StdRng::seed_from_u64(1);
    for key in KEYS {
        for seed in ["x", "y"] {
            app.write(seed, key, 1, Some("{}"));
        }
    }
    app.fill(random);
    for QueryableStore { name, is_windowed, .. } in app.stores() {
        let all = app.rows(&name);
        assert!(
            all.is_sorted_by(|a, b| (&a.key, a.window) < (&b.key, b.window)) && all.len() > 1,
            "{name}"
        );
        for _ in 0..40 {
            let [from, to] = [(); 2]
                .map(|()| random.random_bool(0.7).then(|| KEYS.choose(random).unwrap().to_vec()));
            let to = if random.random_bool(0.2) { from.clone() } else { to };
            let [window_from, window_to] = [(); 2].map(|()| {
                (is_windowed && random.random_bool(0.5)).then(|| random.random_range(-5..70))
            });
            let limit = *[1, 2, 7, 1000].choose(random).unwrap();
            let mut selection = Selection { from, to, window_from, window_to, resume: None, limit };
            let expected =
                Vec::from_iter(all.iter().filter(|row| is_selected(row, &selection)).cloned());
            let mut found = Vec::new();
            loop {
                let (page, has_more) = app.read(&name, &selection, None).unwrap();
                assert!(if has_more { page.len() == limit } else { page.len() <= limit });
                found.extend(page);
                let Some(StoredRow { key, window, .. }) = found.last().filter(|_| has_more) else {
                    break;
                };
                selection.resume = Some(match *window {
                    Some((start, end)) => (key.clone(), Some((start, end + 1))),
                    None => ([&key[..], &[0]].concat(), None),
                });
            }
            assert_eq!(found, expected, "{name}: {selection:?}");
        }
    }
}

fn is_selected(row: &StoredRow, selection: &Selection) -> bool {
    let start = row.window.map_or(0, |(start, _)| start);
    selection.from.as_ref().is_none_or(|from| row.key >= *from)
        && selection.to.as_ref().is_none_or(|to| row.key <= *to)
        && selection.window_from.is_none_or(|from| start >= from)
        && selection.window_to.is_none_or(|to| start <= to)
}

#[test]
fn a_name_stands_for_its_own_result_or_for_nothing() {
    let app = App::new(&[
        ("plain", "from = 'a', filter = 'v > 1'"),
        ("shaped", "from = 't', select = { w = 'v' }"),
        ("looked-in", "from = 't', select = { w = 'v' }"),
        ("looks", "from = 'a', join = { with = 'looked-in' }"),
        ("hourly", "from = 'a', window = { tumbling = '1h' }, aggregate = { n = 'count(*)' }"),
        ("both", "from = 'hourly', join = { with = 'twin' }"),
        ("twin", "from = 'hourly', select = { m = 'n' }"),
        (
            "closed",
            "from = 'a', window = { tumbling = '1h' }, aggregate = { n = 'count(*)' }, emit = 'final', as = 'table'",
        ),
        ("p", "from = 'a', process = 'plain', stores = ['s'], tables = ['t']"),
    ]);
    let mut stores = Vec::from_iter(
        app.stores()
            .into_iter()
            .map(|store| format!("{} {:?} {}", store.name, store.format, store.is_windowed)),
    );
    stores.sort();
    assert_eq!(
        stores,
        [
            "closed Some(Json) false",
            "g Some(Json) false",
            "hourly Some(Json) true",
            "looked-in Some(Json) false",
            "p.s None false",
            "t Some(Json) false",
            "v Some(Json) false",
        ]
    );
}

#[test]
fn an_open_window_shows_what_it_has_not_sent_until_it_closes() {
    let step = |emit| {
        format!(
            "from = 'a', window = {{ tumbling = '10ms' }}, aggregate = {{ n = 'concat(v)' }}, select = {{ n = 'n' }}, emit = {emit}"
        )
    };
    let mut app = App::new(&[
        ("shut", &step("'final'")),
        ("fresh", &step("{ early = 2, mode = 'discarding' }")),
    ]);
    for v in 1..4 {
        app.write("a", b"k", v, Some(&json!({ "v": v }).to_string()));
    }
    app.run_until_idle();
    assert_eq!(app.shown("shut"), [r#"k @3 {"n":"+1+2+3"}"#]);
    assert_eq!(app.shown("fresh"), [r#"k @3 {"n":"+3"}"#]);
    app.run.advance_watermarks(10);
    app.run_until_idle();
    assert_eq!([app.rows("shut"), app.rows("fresh")], [[], []]);
}

#[test]
fn what_has_expired_is_hidden_before_it_is_removed() {
    let mut app = App::new(&[
        ("table", "from = 'a', as = 'table', ttl = '10ms'"),
        ("total", "from = 'a', aggregate = { n = 'count(*)' }, ttl = '10ms'"),
        ("p", "from = 'a', process = 'plain', stores = { s = { ttl = '10ms' } }"),
    ]);
    for (key, time) in [("old", 1), ("young", 5)] {
        let script = json!({ "p": [{ "put": ["s", key, "raw"] }] });
        app.write("a", key.as_bytes(), time, Some(&script.to_string()));
    }
    app.run_until_idle();
    assert_eq!(app.shown("p.s"), ["old @1 raw", "young @5 raw"]);
    for name in ["table", "total", "p.s"] {
        let left = [10, 11, 14, 15]
            .map(|watermark| app.read(name, &everything(), Some(watermark)).unwrap().0.len());
        assert_eq!(left, [2, 1, 1, 0], "{name}");
    }
}

#[test]
fn any_key_comes_back_whole_from_a_timer() {
    let mut app = App::new(&[
        ("none", "from = 'a', filter = 'false'"),
        (
            "alone",
            "from = 'a', join = { with = 'none', type = 'left', within = '5ms' }, as = 'table'",
        ),
    ]);
    for key in KEYS {
        app.write("a", key, 1, Some("{}"));
    }
    app.run_until_idle();
    app.run.advance_watermarks(100);
    app.run_until_idle();
    assert_eq!(Vec::from_iter(app.rows("alone").into_iter().map(|row| row.key)), KEYS);
}

#[test]
fn a_page_of_large_rows_is_cut_short() {
    let mut app = App::new(&[("last", "from = 'a', as = 'table'")]);
    let value = json!("x".repeat(900_000)).to_string();
    for key in 0..7 {
        app.write("t", &[key], 1, Some(&value));
    }
    app.run_until_idle();
    let (rows, has_more) = app.read("t", &everything(), None).unwrap();
    assert_eq!((rows.len(), has_more), (5, true));
}

#[test]
fn a_row_that_cannot_be_computed_is_named() {
    let mut app = App::new(&[(
        "shut",
        "from = 'a', window = { tumbling = '10ms' }, aggregate = { n = '1 / sum(v)' }, emit = 'final'",
    )]);
    app.write("a", b"k", 12, Some(r#"{"v":0}"#));
    app.run_until_idle();
    let error = app.read("shut", &everything(), None).unwrap_err();
    assert_eq!(error.to_string(), "cannot compute the row of `k` in the window from 10");
}
