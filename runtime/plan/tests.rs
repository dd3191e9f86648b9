//! Plans small manifests, and checks their subtopologies, their diagnostics and their compatibility.

use std::sync::LazyLock;

use weir_model::guest::{Function, FunctionKind};

use crate::*;

static FUNCTIONS: LazyLock<[Function; 3]> = LazyLock::new(|| {
    use FunctionKind::{Aggregator, Processor};

    [("plain", Processor, None), ("timed", Processor, Some("timers")), ("tally", Aggregator, None)]
        .map(|(name, kind, feature)| Function {
            name: name.into(),
            kind,
            features: Vec::from_iter(feature.map(Into::into)),
        })
});

/// Plans a manifest that has the source `in` and these sections. A topic whose name ends in a number has that
/// many partitions, and any other topic has 2.
fn plan(sections: &str) -> Result<Plan, Invalid> {
    let text =
        format!("name = 'app'\ncomponent = 'app.wasm'\nsource.in = {{ topic = 'in' }}\n{sections}");
    let partitions =
        |topic: &str| topic.trim_start_matches(char::is_alphabetic).parse().unwrap_or(2);
    Plan::new(&Manifest::parse("app.toml", &text)?, |_| &FUNCTIONS[..], partitions)
}

/// Each repartition's step and suffix, with its number of partitions.
fn repartitions(sections: &str) -> Vec<String> {
    let plan = plan(sections).unwrap();
    let show = |input: &Input| {
        let name = input.topic.strip_prefix("weir.default.app.")?.strip_suffix(".repartition")?;
        Some(format!("{name} {}", input.partitions))
    };
    let mut all = Vec::from_iter(plan.inputs().filter_map(show));
    all.sort();
    all
}

/// The names of each subtopology's operators. The sending end of a repartition is `>STEP`.
fn operator_names(plan: &Plan) -> Vec<String> {
    let name = |operator: &OperatorSpec| match operator.kind {
        OperatorKind::Repartition(_) => format!(">{}", operator.name),
        _ => operator.name.clone(),
    };
    plan.subtopologies
        .iter()
        .map(|subtopology| Vec::from_iter(subtopology.operators.iter().map(name)).join(" "))
        .collect()
}

const REKEY_THEN_STATE: &str = "
    step.late = { from = 'kept', process = 'timed' }
    step.kept = { from = 'plain', process = 'plain', stores = ['s'] }
    step.plain = { from = 'rekey', process = 'plain' }
    step.rekey = { from = 'in', process = 'plain', rekeys = true }
";

#[test]
fn a_new_key_repartitions_once_just_before_state() {
    let plan =
        plan(&format!("{REKEY_THEN_STATE} sink.out = {{ from = 'late', topic = 'out' }}")).unwrap();
    assert_eq!(operator_names(&plan), ["rekey plain >kept", "kept late out"]);
    assert_eq!(plan.subtopologies[1].inputs[0].topic, "weir.default.app.kept.repartition");
    let operators = || plan.subtopologies.iter().flat_map(|subtopology| &subtopology.operators);
    let changelogs =
        Vec::from_iter(operators().filter_map(|operator| operator.changelog.as_deref()));
    assert_eq!(changelogs, ["weir.default.app.kept.changelog", "weir.default.app.late.changelog"]);
    let keyed_by = Vec::from_iter(operators().filter_map(|operator| match &operator.kind {
        OperatorKind::Process(process) => Some(process.key_needed_by[0].as_deref()),
        _ => None,
    }));
    assert_eq!(keyed_by, [None, Some("kept"), Some("late"), None]);
}

#[test]
fn a_task_that_reads_its_own_repartition_does_not_wait_for_it() {
    let plan =
        plan(&format!("{REKEY_THEN_STATE} sink.out = {{ from = ['late', 'in'], topic = 'out' }}"))
            .unwrap();
    assert_eq!(operator_names(&plan), ["rekey plain >kept kept late out"]);
    let receiver = plan.subtopologies[0].inputs[1].receiver().unwrap();
    assert_eq!(
        (receiver.sender_count, receiver.reading_operator, &receiver.awaited_by[..]),
        (2, 3, &[][..])
    );
    assert_eq!(plan.subtopologies[0].operators[3].watermark_sources.inputs, [1]);
}

#[test]
fn keys_that_must_meet_are_moved_and_no_others() {
    let join = |with: &str, how: &str| {
        format!("{with}\nstep.j = {{ from = 'in', join = {{ with = 'w', {how} }} }}")
    };
    let table_join = |with: &str, how: &str| {
        format!(
            "{with}\nstep.t = {{ from = 'in', as = 'table' }}\nstep.j = {{ from = 't', join = {{ with = 'w', {how} }} }}"
        )
    };
    let cases: [(String, &[&str]); 13] = [
        (join("source.w.topic = 'w2'", "within = '1s'"), &[]),
        (join("source.w.topic = 'w6'", "within = '1s'"), &["j.left 6"]),
        (join("source.w = { topic = 'w6', key = 'k' }", "within = '1s'"), &["j.right 2"]),
        (join("table.w.topic = 'w2'", ""), &[]),
        (join("table.w.topic = 'w1'", ""), &["j.left 1"]),
        (join("table.w.topic = 'w2'", "on = 'k'"), &["j.left 2"]),
        (join("table.w = { topic = 'w2', key = 'k' }", ""), &["w 2"]),
        (join("table.w = { topic = 'w5', key = 'k', global = true }", "on = 'k'"), &[]),
        (table_join("table.w.topic = 'w3'", ""), &["j.left 3"]),
        (table_join("table.w.topic = 'w3'", "on = 'k'"), &["j.answers 2", "j.requests 3"]),
        (
            "source.w.topic = 'w6'\nstep.s = { from = ['in', 'w'], process = 'timed' }".into(),
            &["s 6"],
        ),
        (
            "table.w.topic = 'w3'\nstep.s = { from = 'in', process = 'plain', tables = ['w'] }"
                .into(),
            &["s 3"],
        ),
        (
            "step.s = { from = 'in', process = 'plain', stores.s.seed = 'old1' }".into(),
            &["s.seed-s 2"],
        ),
    ];
    for (sections, expected) in cases {
        assert_eq!(repartitions(&sections), expected, "{sections}");
    }
}

#[test]
fn wrong_steps_are_refused_at_their_line() {
    const COUNT: &str = "aggregate.n = 'count(*)'";

    let cases = [
        (format!("{COUNT}\nwindow = {{ tumbling = '0s' }}"), "at least 1ms"),
        (format!("{COUNT}\nwindow = {{ tumbling = '1s', session = '1s' }}"), "exactly one kind"),
        (format!("{COUNT}\nwindow = {{ hopping = '1s' }}"), "need an `advance`"),
        (
            format!("{COUNT}\nwindow = {{ hopping = '1s', advance = '2s' }}"),
            "longer than the windows",
        ),
        (format!("{COUNT}\nwindow = {{ hopping = '1d', advance = '1s' }}"), "86400 windows"),
        (
            format!("{COUNT}\nwindow = {{ session = '1s', offset = '1s' }}"),
            "only tumbling and hopping",
        ),
        (format!("{COUNT}\nwindow = {{ tumbling = '1s', grace = '-1s' }}"), "not a duration"),
        (format!("{COUNT}\nwindow = {{ tumbeling = '1s' }}"), "did you mean `tumbling`?"),
        (format!("{COUNT}\nemit = 'final'"), "add a `window`"),
        (format!("{COUNT}\nemit = 'finale'"), "did you mean `final`?"),
        (format!("{COUNT}\nemit = {{ early = 'often' }}"), "when a pane goes out"),
        (format!("{COUNT}\nemit = {{ erly = 1 }}"), "did you mean `early`?"),
        (format!("{COUNT}\nhaving = 'm > 1'"), "`m`"),
        ("window.tumbling = '1s'".into(), "needs an aggregate"),
        (format!("{COUNT}\n[step.next]\nfrom = 's'\n{COUNT}\nttl = '1s'"), "give the table before it"),
        (format!("{COUNT}\nwindow = {{ hopping = '9m', advance = '1s' }}\n[step.next]\nfrom = 's'\n{COUNT}\nwindow = {{ hopping = '9m', advance = '1s' }}"), "291600 windows"),
        ("join = { with = 't', on = 'in.a = t.b' }".into(), "not a condition"),
        ("[step.my-s]\nfrom = 's'\n[step.next]\nfrom = 'my-s'\njoin.with = 't'\nfilter = 'my-s.a > 1'".into(), "subtraction"),
        ("filter = 'lenght(a) > 1'".into(), "did you mean `length`?"),
        ("filter = 'count(*) > 1'".into(), "aggregate"),
        ("select.a = 'b'\n[step.next]\nfrom = 's'\nfilter = 'b > 1'".into(), "`b`"),
        ("window.session = '1s'\naggregate.n = 'tally(a)'".into(), "cannot merge"),
        (
            "as = 'table'\n[step.next]\nfrom = 's'\naggregate.n = 'tally(a)'".into(),
            "cannot retract",
        ),
        ("join = { with = 'other' }".into(), "needs a bound in time"),
        ("join = { with = 'in', within = '1s' }".into(), "one name"),
        ("join = { with = 't', within = '1s' }".into(), "is a table"),
        ("join = { with = 't', type = 'outer' }".into(), "cannot be an outer join"),
        ("join = { with = 't', grace = '1s' }".into(), "`history`"),
        ("join = { with = 's', within = '1s' }".into(), "cycle: s -> s"),
        ("process = 'plain'\ntables = ['other']".into(), "is a stream"),
        ("[step.next]\nfrom = 'g'".into(), "is a global table"),
    ];
    let inputs = "source.other.topic = 'other'\ntable.t.topic = 't'\ntable.g = { topic = 'g', global = true }\nstep.reader.from = 'other'";
    for (step, phrase) in cases {
        let sections = format!("{inputs}\n[step.s]\nfrom = 'in'\n{step}");
        let message = plan(&sections).expect_err(&step).to_string();
        // The fault is on the last line, and `plan` puts three lines before the sections.
        let line = 3 + sections.lines().count();
        assert!(
            message.contains(phrase) && message.contains(&format!("app.toml:{line}:")),
            "no {phrase:?} at line {line} in:\n{message}"
        );
    }
}

#[test]
fn diagnostics_are_shown_on_their_line_with_help() {
    let cases: [(&str, &[&str]); 19] = [
        (
            "step.a = { form = 'in' }",
            &["app.toml:4:12", "unknown key `form`", "did you mean `from`?"],
        ),
        ("on-error = 'dead-letter'", &["write it as a table"]),
        ("limits.memory = 64", &["64 is not a size", "64MiB"]),
        ("on_error = 'skip'", &["did you mean `on-error`?"]),
        ("guarantee = 'exactly_once'", &["did you mean `exactly-once`?"]),
        ("sink.a = { from = 'in' }", &["the key `topic` is missing"]),
        ("sink.a = { from = 'inn', topic = 't' }", &["app.toml:4:19", "did you mean `in`?"]),
        ("sink.a = { from = ['in', 'in'], topic = 't' }", &["app.toml:4:26", "listed twice"]),
        ("sink.a = { from = 'in', topic = 'in' }", &["also reads"]),
        (
            "sink.a = { from = 'in', topic = 't', on-error.dead-letter = 'in' }",
            &["a topic of their own"],
        ),
        ("sink.a = { from = 'in', topic = 'weir.x' }", &["Weir's own"]),
        (
            "step.a = { from = ['in', 'c'] }\nstep.b = { from = 'a' }\nstep.c = { from = 'b' }",
            &["a -> b -> c -> a"],
        ),
        ("step.a = { from = 'a' }", &["cycle: a -> a"]),
        ("step.a = { from = 'in', process = 'plane' }", &["no processor named `plane`", "`plain`"]),
        ("step.a = { from = 'in', stores = ['s'] }", &["add `process"]),
        ("step.a = { from = 'in', stores = { s = { ttl = '1 fortnight' } } }", &["not a duration"]),
        ("step.'a.b' = { from = 'in' }", &["cannot be a name"]),
        ("version = 2\nnovelty = true", &["version 1"]),
        ("", &["nothing reads the source `in`"]),
    ];
    for (sections, phrases) in cases {
        let message = plan(sections).expect_err(sections).to_string();
        assert!(
            phrases.iter().all(|phrase| message.contains(phrase)),
            "not all of {phrases:?} in:\n{message}"
        );
    }
}

#[test]
fn plans_whose_cost_explodes_are_refused() {
    let diamond =
        |n| format!("step.side{n}.from = 's{n}'\nstep.s{}.from = ['s{n}', 'side{n}']\n", n + 1);
    let diamonds = |count| {
        plan(&format!("step.s0.from = 'in'\n{}", String::from_iter((0..count).map(diamond))))
    };
    assert!(diamonds(4).is_ok());
    assert!(diamonds(5).unwrap_err().to_string().contains("16 copies"));

    let wide = |partitions| {
        plan(&format!(
            "source.w.topic = 'w{partitions}'\nstep.s = {{ from = ['in', 'w'], process = 'timed' }}"
        ))
    };
    assert!(wide(256).is_ok());
    assert!(wide(257).unwrap_err().to_string().contains("the limit is 256"));
}

/// The conflicts between two manifests, as their messages.
fn conflicts(old: &str, new: &str, reset: &[&str]) -> Vec<String> {
    let layout = |sections: &str, reset: &[&str]| {
        let text = format!("name = 'app'\ncomponent = 'app.wasm'\n{sections}");
        let mut manifest = Manifest::parse("app.toml", &text).unwrap();
        manifest.app_version.generations.extend(reset.iter().map(|&step| (step.to_owned(), 2)));
        let partitions = |topic: &str| if topic == "wide" { 4 } else { 2 };
        StateLayout::of(&manifest, &Plan::new(&manifest, |_| &FUNCTIONS[..], partitions).unwrap())
    };
    let found = layout(old, &[]).conflicts(&layout(new, reset), |step| reset.contains(&step));
    found.iter().map(ToString::to_string).collect()
}

const STATEFUL: &str = "
    source.in = { topic = 'in' }
    source.other = { topic = 'other' }
    table.t = { topic = 't' }
    step.p = { from = 'in', process = 'timed', stores = ['a', 'b'], config = { x = 1 } }
    step.w = { from = 'in', group-by = 'k', window = { tumbling = '1m' }, aggregate = { n = 'count(*)' } }
    step.j = { from = 'in', join = { with = 'p', within = '1s' } }
    sink.out = { from = ['w', 'j', 't', 'p', 'other'], topic = 'out' }";

#[test]
fn a_change_that_leaves_state_readable_is_no_conflict() {
    for (old, new) in [
        ("x = 1", "x = 2"),
        ("['a', 'b']", "['c', 'b', 'a']"),
        ("n = 'count(*)'", "total = 'COUNT( * )', most = 'max(v)'"),
        ("group-by = 'k'", "filter = 'v > 1', group-by = ' k', emit = 'per-commit'"),
        ("topic = 'out'", "topic = 'elsewhere'"),
        ("source.in = { topic = 'in' }", "source.in = { topic = 'in', watermark-delay = '1s' }"),
        ("sink.out", "step.new = { from = 'in', aggregate = { n = 'count(*)' } }\nsink.out"),
    ] {
        assert!(STATEFUL.contains(old), "{old}");
        assert_eq!(conflicts(STATEFUL, &STATEFUL.replace(old, new), &[]), [""; 0], "{new}");
    }
}

#[test]
fn a_change_that_would_orphan_or_misread_state_names_its_step() {
    for (old, new, step, why) in [
        ("['a', 'b']", "['a']", "p", "its store `b` is gone"),
        ("'timed'", "'plain'", "p", "no longer a handler"),
        ("'1m'", "'2m'", "w", "its window has changed"),
        ("count(*)", "sum(v)", "w", "one of its aggregates"),
        ("group-by = 'k'", "group-by = 'other'", "w", "its key has changed"),
        ("group-by = 'k'", "group-by = 'k', emit = 'final'", "w", "its `emit` has changed"),
        ("'1s'", "'2s'", "j", "its join has changed"),
        ("with = 'p'", "with = 'other'", "j", "its join has changed"),
        (
            "step.j = { from = 'in', join = { with = 'p'",
            "step.j = { from = 'other', join = { with = 'p', type = 'left'",
            "j",
            "its join has changed",
        ),
        ("topic = 't'", "topic = 'u'", "t", "its topic has changed"),
        ("topic = 't'", "topic = 't', history = '1h'", "t", "`history` has changed"),
        (", join = { with = 'p', within = '1s' }", "", "j", "would leave behind"),
    ] {
        let changed = STATEFUL.replace(old, new);
        let [found] = &conflicts(STATEFUL, &changed, &[])[..] else { panic!("{new}") };
        assert!(found.contains(&format!("step `{step}`")) && found.contains(why), "{new}: {found}");
        assert_eq!(conflicts(STATEFUL, &changed, &[step]), [""; 0], "{new}");
    }
    let grouped = STATEFUL.replace("config =", "group-by = 'a', config =");
    let found = conflicts(&grouped, &grouped.replace("group-by = 'a'", "group-by = 'b'"), &[]);
    assert!(
        found.iter().any(|conflict| conflict.contains("`p`") && conflict.contains("key")),
        "{found:?}"
    );
    for new in ["topic = 'wide'", "topic = 'in', key = 'user'", "topic = 'in', repartition = true"]
    {
        let found = conflicts(STATEFUL, &STATEFUL.replace("topic = 'in'", new), &[]);
        assert!(found.iter().any(|conflict| conflict.contains("step `p`")), "{new}: {found:?}");
    }
}

#[test]
fn an_aggregate_of_a_table_is_reset_only_with_it() {
    let table = "table.t = { topic = 't' }\nsink.rows = { from = 't', topic = 'rows' }";
    let both = format!(
        "{table}\nstep.n = {{ from = 't', group-by = 'g', aggregate = {{ n = 'count(*)' }} }}"
    );
    for (old, reset, stale) in [(&*both, &["t"][..], "n"), (&both, &["n"], "t"), (table, &[], "t")]
    {
        let found = conflicts(old, &both, reset);
        assert!(
            found.len() == 1 && found[0].starts_with(&format!("step `{stale}` must")),
            "{found:?}"
        );
    }
    assert_eq!(conflicts(&both, &both, &["t", "n"]), [""; 0]);
    let renamed = both.replace("table.t", "table.u").replace("from = 't'", "from = 'u'");
    assert!(conflicts(&both, &renamed, &["t"])[0].starts_with("step `n` must"));
    let filtered = both.replace("group-by", "filter = 'v > 1', group-by");
    assert!(conflicts(&both, &filtered, &[])[0].contains("what is done to the rows"));
}

#[test]
fn a_filtered_table_that_is_joined_follows_its_table() {
    let manifest = |least: u32, reader: &str| {
        format!(
            "source.in.topic = 'in'
            table.t.topic = 't'
            step.some = {{ from = 't', filter = 'v > {least}' }}
            step.few = {{ from = 'some', filter = 'w > 0' }}
            step.j = {{ from = 'in', {reader} }}"
        )
    };
    let joins = "join.with = 'few'";
    let passes = "filter = 'true'";
    let steps = |found: Vec<String>| {
        Vec::from_iter(found.iter().map(|conflict| conflict.split('`').nth(1).unwrap().to_owned()))
    };
    assert_eq!(
        steps(conflicts(&manifest(0, joins), &manifest(5, joins), &[])),
        ["few", "some", "t"]
    );
    assert_eq!(steps(conflicts(&manifest(0, joins), &manifest(0, joins), &["few"])), ["some", "t"]);
    assert_eq!(conflicts(&manifest(0, joins), &manifest(5, joins), &["few", "some", "t"]), [""; 0]);
    for old in [joins, passes] {
        assert_eq!(conflicts(&manifest(0, old), &manifest(5, passes), &[]), [""; 0]);
    }
}

#[test]
fn a_key_is_followed_through_the_selects_that_make_its_column() {
    let manifest = |columns: &str| {
        format!(
            "source.in.topic = 'in'
            step.first = {{ from = 'in', select = {{ {columns} }} }}
            step.second = {{ from = 'first', select = {{ key = 'upper(k)' }} }}
            step.n = {{ from = 'second', group-by = 'key', aggregate.n = 'count(*)' }}"
        )
    };
    for (new, is_same) in
        [("k = 'g', v = 'v * 2'", true), ("k = 'h'", false), ("k = 'g || h'", false)]
    {
        let found = conflicts(&manifest("k = 'g', v = 'v'"), &manifest(new), &[]);
        assert_eq!(found.is_empty(), is_same, "{new}: {found:?}");
    }
}

#[test]
fn a_lookup_in_an_aggregate_needs_all_its_rows_but_can_go() {
    let alone = "source.in.topic = 'in'\nstep.n = { from = 'in', aggregate.n = 'count(*)' }";
    let read = format!(
        "{alone}\nstep.j = {{ from = 'in', join.with = 'n' }}\nsink.out = {{ from = 'j', topic = 'out' }}"
    );
    assert!(conflicts(alone, &read, &[])[0].contains("a new reader would miss"));
    assert_eq!(conflicts(alone, &read, &["n"]), [""; 0]);
    assert_eq!(conflicts(&read, alone, &[]), [""; 0]);
}

#[test]
fn a_manifests_patterns_have_one_budget() {
    let with = |count| {
        let tests = Vec::from_iter((0..count).map(|_| "regexp_like(v, '\\w{50}')")).join(" or ");
        plan(&format!(
            "step.a = {{ from = 'in', filter = \'\'\'({tests})\'\'\' }}\nsink.out = {{ from = 'a', topic = 'out' }}"
        ))
    };
    assert!(with(9).unwrap_err().to_string().contains("patterns together"));
    with(2).unwrap();
}

#[test]
fn only_earlier_generations_of_its_own_topics_are_obsolete() {
    let app_version =
        AppVersion { generations: [("a".to_owned(), 5)].into(), ..AppVersion::new("red", 6, 3) };
    for (topic, is_obsolete) in [
        ("weir.red.app.a.changelog", true),
        ("weir.red.app.a.left.4.repartition", true),
        ("weir.red.app.a.5.changelog", false),
        ("weir.red.app.b.3.changelog", false),
        ("weir.red.app.9.changelog", true),
        ("weir.red.app.b.7.changelog", false),
        ("weir.red.app.tasks", false),
        ("weir.red.app2.a.changelog", false),
    ] {
        assert_eq!(app_version.is_obsolete_topic("app", topic), is_obsolete, "{topic}");
    }
}

fn layout(sections: &str) -> StateLayout {
    let manifest =
        Manifest::parse("app.toml", &format!("name = 'app'\ntable.t.topic = 't'\n{sections}"))
            .unwrap();
    StateLayout::of(&manifest, &Plan::new(&manifest, |_| &[], |_| 2).unwrap())
}

#[test]
fn expressions_are_compared_by_their_structure() {
    let counting = |parts: &str| {
        layout(&format!("step.a = {{ from = 't', aggregate.n = 'count(*)', {parts} }}"))
    };
    for (old, new, is_same) in [
        ("group-by = 'x+1'", "group-by = ' x + 1 '", true),
        ("group-by = '\"a b\"'", "group-by = '\"ab\"'", false),
        ("group-by = 'x', filter = 'y>1'", "group-by = 'x', filter = '(y > 1)'", true),
        ("group-by = 'x', filter = \"y = 'a b'\"", "group-by = 'x', filter = \"y = 'ab'\"", false),
        (
            "group-by = ['x', 'y + 1'], filter = '(z OR w) AND x IS NOT NULL AND y + 1 IS NOT NULL'",
            "group-by = ['x', 'y + 1'], filter = 'z OR w', group-nulls = false",
            true,
        ),
        ("group-by = ['x', 'y']", "group-by = ['x', 'y'], group-nulls = false", false),
    ] {
        let checked = check_compatibility(Some(&counting(old)), &counting(new), &[].into());
        assert_eq!(checked.is_ok(), is_same, "{old} and {new}: {checked:?}");
    }
}

/// State is stored under these numbers, so none may change.
#[test]
fn accumulators_keep_their_ids() {
    let ids = |from: &str| {
        let steps = format!(
            "table.t.topic = 't'\nstep.b.from = ['in', 't']\nstep.a = {{ from = '{from}', aggregate = {{ a = 'COUNT( * )', b = 'max(x+1)' }} }}"
        );
        let plan = plan(&steps).unwrap();
        let Some(OperatorKind::Aggregate(step)) = plan
            .operators()
            .map(|operator| &operator.kind)
            .find(|kind| matches!(kind, OperatorKind::Aggregate(_)))
        else {
            panic!()
        };
        Vec::from_iter(step.aggregation.calls().iter().map(|call| step.accumulator_id(call)))
    };
    assert_eq!([ids("in"), ids("t")], [[0x93e232da, 0xa936dd71], [0x93e232da, 0xda6fe82f]]);
}

#[test]
fn two_calls_whose_ids_collide_are_refused() {
    let refusal =
        plan("step.a = { from = 'in', aggregate = { a = 'sum(cusrcpg)', b = 'sum(cgbezjd)' } }");
    assert!(refusal.unwrap_err().to_string().contains("the same hash as `sum(cusrcpg)`"));
}

#[test]
fn a_stored_manifest_opens_although_its_constants_would_be_refused_now() {
    let text = "name = 'app'\nsource.in.topic = 'in'\nstep.a = { from = 'in', select.x = \"split_part(x, ',', 0)\" }";
    let plan = |manifest: Manifest| Plan::new(&manifest, |_| &[], |_| 1).map(drop);
    assert!(plan(Manifest::parse("app.toml", text).unwrap()).is_err());
    plan(Manifest::stored((text, &[].into()), "app", &AppVersion::default()).unwrap()).unwrap();
}
