use std::sync::LazyLock;

use super::*;
use crate::sandbox::Function;

static FUNCTIONS: LazyLock<[Function; 2]> = LazyLock::new(|| {
    [("plain", false), ("timed", true)].map(|(name, has_timers)| Function {
        name: name.into(),
        is_processor: true,
        has_timers,
    })
});

fn plan(tables: &str) -> Result<Plan, Invalid> {
    let text =
        format!("name = 'app'\ncomponent = 'app.wasm'\nsource.in = {{ topic = 'in' }}\n{tables}");
    Plan::new(&Manifest::parse("app.toml", &text)?, |_| &FUNCTIONS[..])
}

/// Each subtopology's nodes; the sending end of a repartition is `>STEP`.
fn shape(plan: &Plan) -> Vec<String> {
    let name = |node: &Node| match node.kind {
        NodeKind::Repartition { .. } => format!(">{}", node.name),
        _ => node.name.clone(),
    };
    plan.subtopologies
        .iter()
        .map(|subtopology| Vec::from_iter(subtopology.nodes.iter().map(name)).join(" "))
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
    assert_eq!(shape(&plan), ["rekey plain >kept", "kept late out"]);
    assert_eq!(plan.subtopologies[1].inputs[0].topic, "weir.default.app.kept.repartition");
    let nodes = || plan.subtopologies.iter().flat_map(|subtopology| &subtopology.nodes);
    let changelogs = Vec::from_iter(nodes().filter_map(|node| node.changelog.as_deref()));
    assert_eq!(changelogs, ["weir.default.app.kept.changelog", "weir.default.app.late.changelog"]);
    let keyed_by = Vec::from_iter(
        nodes().filter_map(Node::process).map(|process| process.keyed_by[0].as_deref()),
    );
    assert_eq!(keyed_by, [None, Some("kept"), Some("late"), None]);
}

#[test]
fn a_task_that_reads_its_own_repartition_does_not_wait_for_it() {
    let plan =
        plan(&format!("{REKEY_THEN_STATE} sink.out = {{ from = ['late', 'in'], topic = 'out' }}"))
            .unwrap();
    assert_eq!(shape(&plan), ["rekey plain >kept kept late out"]);
    assert!(matches!(
        plan.subtopologies[0].inputs[1].kind,
        InputKind::Repartition { sender: 0, reader: 3, feedback: true, .. }
    ));
    assert_eq!(plan.subtopologies[0].nodes[3].inputs, [1]);
}

#[test]
fn state_needs_inputs_of_one_width() {
    let layout = |repartition| {
        let step = format!(
            "step.s = {{ from = ['in', 'wide'], process = 'timed', repartition = {repartition} }}"
        );
        let plan = plan(&format!("source.wide = {{ topic = 'wide' }}\n{step}")).unwrap();
        Layout::new(&plan, |topic| if topic == "wide" { 6 } else { 2 })
    };
    assert!(layout(false).unwrap_err().to_string().contains("add `repartition = true`"));
    assert_eq!(
        layout(true).unwrap(),
        Layout { tasks: vec![6, 6], inputs: vec![vec![2, 6], vec![6]] }
    );
}

#[test]
fn mistakes_are_shown_on_their_line_with_the_cure() {
    let cases: [(&str, &[&str]); 18] = [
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
    for (tables, phrases) in cases {
        let message = plan(tables).expect_err(tables).to_string();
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

    let plan = plan(REKEY_THEN_STATE).unwrap();
    assert!(Layout::new(&plan, |_| 256).is_ok());
    assert!(Layout::new(&plan, |_| 257).unwrap_err().to_string().contains("the limit is 256"));
}
