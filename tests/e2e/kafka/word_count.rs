//! The main job, from end to end.

use super::rig::{App, Corpus, Tally};
use crate::support::{repo, sample_data};

fn count_file(path: &str) -> Tally {
    let (app, text) = (App::word_count(""), std::fs::read_to_string(path).unwrap());
    app.input.send_lines(&text);
    app.run_to_end("node", &[]).ok();
    let tally = Tally::of(&app.output.read());
    tally.assert_exact(&Corpus::of(&text));
    tally
}

#[test]
fn counts_alice() {
    let Some(path) = sample_data("alice.txt") else { return };
    let counts = count_file(&path).highest;
    assert_eq!((counts.len(), counts["alice"]), (2572, 398));
}

#[test]
fn counts_its_own_sample() {
    let counts = count_file(&repo("plugins/word-count/sample.txt")).highest;
    assert_eq!((counts.len(), counts["the"], counts["river"]), (8, 5, 3));
}

#[test]
fn each_bounded_run_goes_on_from_the_last() {
    let (app, mut corpus) = (App::word_count(""), Corpus::default());
    // The first folder is behind the changelog by the time that it is used again.
    for (folder, words) in [("a", 2000), ("a", 1000), ("a", 0), ("b", 3000), ("a", 500)] {
        app.input.send_lines(&corpus.more(words));
        let counts = app.run_to_end(folder, &["--json"]).ok().records().remove(0);
        assert_eq!((&counts["read"], &counts["written"]), (&(words / 10).into(), &words.into()));
    }
    Tally::of(&app.output.read()).assert_exact(&corpus);
}
