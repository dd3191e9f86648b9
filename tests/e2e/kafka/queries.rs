//! Status and queries, asked of either of two nodes.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value, json};

use super::rig::{App, Corpus, Message, Writer, assert_same};
use crate::support::{Api, Running, wait_for};

/// Two nodes that run so many tasks each.
fn pair(app: &App, tasks: usize, flags: &[&str]) -> [(Running, Api); 2] {
    let nodes = ["a", "b"].map(|folder| app.serve(folder, flags));
    for (_, api) in nodes.iter().rev() {
        api.settled("?local=true", tasks);
    }
    nodes
}

/// Word count on two nodes, at rest.
fn counted() -> (App, Corpus, [(Running, Api); 2]) {
    let (app, mut corpus) = (App::word_count(""), Corpus::default());
    let nodes = pair(&app, 4, &[]);
    app.input.send_lines(&corpus.more(1000));
    app.output.wait_for(corpus.words);
    (app, corpus, nodes)
}

fn entries(pages: &[Vec<Value>]) -> Vec<Value> {
    pages.iter().flatten().map(|row| json!([row["key"], row["value"]])).collect()
}

#[test]
fn either_node_gives_the_status_of_the_whole_group() {
    let (app, _, nodes) = counted();
    let owners = Vec::from_iter(nodes.iter().flat_map(|(_, api)| {
        let local = api.get("?local=true")["tasks"].take();
        Vec::from_iter(local.as_array().unwrap().iter().map(|task| json!([task["id"], api.url])))
    }));
    assert_eq!(HashSet::<&Value>::from_iter(owners.iter().map(|owner| &owner[0])).len(), 8);

    for (_, api) in &nodes {
        let status = api.settled("", 8);
        assert_eq!((&status["lag"], &status["stores"]), (&json!(0), &json!(["count.counts"])));
        let printed = app.scratch.run(&["status", &app.name, "--json", "--url", &api.url]).ok();
        for status in [status, serde_json::from_str(&printed.stdout).unwrap()] {
            let tasks = status["tasks"].as_array().unwrap();
            assert_same(tasks.iter().map(|task| json!([task["id"], task["node"]])), owners.clone());
            let inputs = tasks.iter().flat_map(|task| task["inputs"].as_array().unwrap());
            let sources = inputs.filter(|input| input["topic"] == app.input.name);
            assert_same(
                sources.map(|input| json!([input["partition"], input["offset"], input["end"]])),
                (0..4).map(|partition| json!([partition, 25, 25])),
            );
        }
    }
}

#[test]
fn either_node_answers_for_every_key() {
    let (app, corpus, nodes) = counted();
    let totals = BTreeMap::from_iter(corpus.totals);
    let between = |from: &str, to: &str| {
        let within = totals.range(from.to_owned()..to.to_owned());
        Vec::from_iter(within.map(|entry| json!(entry)))
    };
    for (_, api) in &nodes {
        let mut partitions = HashSet::new();
        for (word, total) in totals.iter().take(30) {
            let pages = api.pages("counts", &format!("key={word}"));
            assert_eq!(entries(&pages), [json!([word, total])]);
            partitions.insert(pages[0][0]["partition"].clone());
        }
        assert_eq!(partitions.len(), 4);
        assert_eq!(api.pages("counts", "key=absent"), [Vec::<Value>::new()]);

        // No word has a z.
        assert_same(entries(&api.pages("counts", "from=bz&to=fz")), between("bz", "fz"));
        let pages = api.pages("counts", "from=a&to=z&limit=17");
        assert!(pages.iter().all(|page| page.len() <= 17));
        assert_same(entries(&pages), between("a", "z"));

        let printed = app.scratch.run(&["query", &app.name, "counts", "a", "--url", &api.url]).ok();
        assert!(printed.stdout.contains(&totals["a"].to_string()), "{}", printed.stdout);
    }
}

#[test]
fn neither_node_shows_what_is_not_committed() {
    let app = App::probe(2);
    app.configure("limits.time = '10m'");
    let nodes = pair(&app, 1, &["--commit-interval=5s", "--batch-size=1"]);
    let put = |key, value| json!({"put": ["s", key, value]});
    app.input.send([Message::script(json!([put("k", "1"), put("gone", "1")]))]);
    app.wait_for_input();
    let committed = [json!(["gone", 1]), json!(["k", 1])];
    wait_for("the commit to show", || {
        (entries(&nodes[0].1.pages("s", "from=a&to=z")) == committed).then_some(())
    });

    // The second record never ends, so its task is never at rest for a commit.
    let writes =
        json!([put("k", "2"), put("new", "2"), {"delete": ["s", "gone"]}, {"log": "wrote it"}]);
    let batch = [writes, json!([{"spin": 1_000_000}])].map(Message::script);
    Writer::begin(&app.input, batch).commit();
    wait_for("the writes", || nodes.iter().find(|(node, _)| node.stderr().contains("wrote it")));
    for (_, api) in &nodes {
        assert_eq!(entries(&api.pages("s", "from=a&to=z")), committed);
        assert_eq!(entries(&api.pages("s", "key=k")), committed[1..]);
    }
    assert_eq!(app.input.committed(&app.group()).iter().sum::<i64>(), 1);
}
