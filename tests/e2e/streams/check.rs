//! `weir check` refuses a wrong step at its line, and says what is wrong.

use crate::local::folder::Folder;

const COUNT: &str = "aggregate = { n = 'count(*)' }";

/// `step` reads `from`. Its first line is the wrong one.
#[track_caller]
fn assert_refused(from: &str, step: &str, phrase: &str) {
    let folder = Folder::probe(&format!(
        "source = {{ in.topic = 'in', other.topic = 'other' }}
         table.rows.topic = 'rows'
         sink.out = {{ from = ['a', 'in', 'other', 'rows'], topic = 'out' }}
         [step.a]
         from = '{from}'
         {step}"
    ));
    folder.weir("check .").says(2, &["app.toml:8:", phrase]);
}

#[test]
fn wrong_windows() {
    for (window, phrase) in [
        ("tumbling = '0s'", "at least 1ms"),
        ("tumbling = '1s', session = '1s'", "exactly one kind"),
        ("hopping = '1s'", "need an `advance`"),
        ("hopping = '1s', advance = '2s'", "longer than the windows"),
        ("hopping = '365d', advance = '1ms'", "over the limit"),
        ("sliding = '1s', offset = '1s'", "only tumbling and hopping"),
    ] {
        assert_refused("in", &format!("window = {{ {window} }}\n{COUNT}"), phrase);
    }
    assert_refused("in", "window = { tumbling = '1s' }", "needs an aggregate");
    assert_refused("in", &format!("emit = 'final'\n{COUNT}"), "add a `window`");
}

#[test]
fn wrong_joins() {
    for (from, join, phrase) in [
        ("in", "with = 'other'", "add `within"),
        ("in", "with = 'a', within = '1s'", "cycle"),
        ("in", "with = 'rows', type = 'outer'", "cannot be an outer join"),
        ("in", "with = 'rows', grace = '1s'", "`history`"),
        ("in", "with = 'rows', within = '1s'", "`rows` is a table"),
        ("rows", "with = 'in'", "put the stream in `from`"),
    ] {
        assert_refused(from, &format!("join = {{ {join} }}"), phrase);
    }
}

#[test]
fn wrong_expressions() {
    assert_refused("in", "filter = 'lenght(v) > 1'", "did you mean `length`?");
    assert_refused("in", "filter = 'count(*) > 1'", "cannot be used here");
    assert_refused("in", &format!("having = 'm > 1'\n{COUNT}"), "`m` is neither");
    assert_refused("in", "aggregate = { top = 'top_k(v, 0)' }", "from 1 to 1000");
}

#[test]
fn aggregates_that_cannot_merge_or_retract() {
    let tally = "aggregate = { n = 'tally(v)' }";
    assert_refused("in", &format!("{tally}\nwindow = {{ session = '1s' }}"), "cannot merge");
    assert_refused("rows", tally, "retract");
    assert_refused("rows", "aggregate = { v = 'latest_by_offset(v)' }", "no order of arrival");
}

#[test]
fn a_column_that_an_earlier_step_does_not_make() {
    let folder = Folder::probe(
        "source.in.topic = 'in'
         step.a = { from = 'in', aggregate = { rides = 'count(*)' } }
         step.b = { from = 'a', filter = 'ride > 1' }
         sink.out = { from = 'b', topic = 'out' }",
    );
    folder.weir("check .").says(2, &["app.toml:5:", "`ride`", "`rides`"]);
}
