//! Guests' scalar functions, called for a batch at once.

use super::*;
use crate::value::row;

/// Answers as [`FakeGuests`] does, and keeps the values of each call.
#[derive(Default)]
struct Recording {
    calls: Vec<Vec<Vec<u8>>>,
    is_typed: bool,
}

impl GuestCaller for Recording {
    fn takes_typed_arguments(&self, _: usize) -> bool {
        self.is_typed
    }

    fn call(&mut self, function: usize, values: Strings) -> Result<Strings> {
        self.calls.push(values.iter().map(Vec::from).collect());
        FakeGuests.call(function, values)
    }
}

impl Recording {
    fn sorted_values(&self) -> Vec<Vec<u8>> {
        let mut values = self.calls.concat();
        values.sort();
        values
    }
}

/// Thirty values, as JSON and as binary rows by turns. One has text where the others have a number.
fn values() -> Vec<Vec<u8>> {
    let value = |i: usize| {
        let json = match i {
            11 => r#"{"i":"eleven"}"#.to_owned(),
            _ if i.is_multiple_of(5) => format!(r#"{{"i":{i},"s":""}}"#),
            _ => format!(r#"{{"i":{i},"s":"s{i}","o":{{"p":{}}}}}"#, i % 3),
        };
        let mut bytes = json.clone().into_bytes();
        if i.is_multiple_of(2) {
            let members = Value::Json(json.into()).into_owned().into_members().unwrap();
            let typed = members.into_iter().map(|(name, value)| (name, value.scalar().unwrap()));
            row::write(&Value::Object(typed.collect()), &mut bytes);
        }
        bytes
    };
    (0..30).map(value).collect()
}

fn records(values: &[Vec<u8>]) -> impl Iterator<Item = Record<'_>> {
    values.iter().map(|value| Record { value: Some(value), ..record("") })
}

/// What becomes of each record, the field statistics, and the calls that were made.
fn run(projection: &Projection, is_batched: bool) -> (Vec<String>, Vec<FieldStats>, Recording) {
    let (values, mut scratch, mut guests) = (values(), Scratch::default(), Recording::default());
    if is_batched {
        projection.call_guests(records(&values), &mut scratch, &mut guests).unwrap();
    }
    let apply = |(index, record)| {
        let result = projection.apply(record, scratch.for_record(Some(index)), &mut guests);
        format!("{:?}", result.map_err(|error| format!("{error:#}")))
    };
    let results = records(&values).enumerate().map(apply).collect();
    (results, projection.field_stats(&mut scratch), guests)
}

#[test]
fn a_batch_gives_the_results_and_the_arguments_of_one_record_at_a_time() {
    for (filter, column, calls) in [
        ("echo_back(i) % 2 = 0", "s", 1),
        ("i % 3 = 0", "echo_back(s, o.p, missing)", 1),
        ("i % 3 = 0 AND echo_back(i) > 9 OR echo_back(s) = 's4'", "echo_back(o)", 4),
        ("i >= 0", "echo_back(echo_back(i) + 1)", 2),
        ("i >= 0", "CASE WHEN i % 2 = 0 THEN echo_back(i) ELSE echo_back(s) END", 2),
        ("i >= 0", "CASE WHEN echo_back(i) < 99 THEN o.p ELSE trap(i) END", 1),
        ("i >= 0", "coalesce(echo_back(o.p), echo_back(*))", 2),
    ] {
        let spec = ProjectionSpec { filter: Some(text(filter)), ..select(column) };
        let projection = compile(spec, &JSON).unwrap();
        let (single_results, single_stats, single) = run(&projection, false);
        let (results, stats, batched) = run(&projection, true);
        assert_eq!(results, single_results, "{filter}; {column}");
        assert_eq!(stats, single_stats, "{filter}; {column}");
        assert_eq!(batched.sorted_values(), single.sorted_values(), "{filter}; {column}");
        assert_eq!(batched.calls.len(), calls, "{filter}; {column}");
    }
}

#[test]
fn a_failure_in_a_batch_keeps_its_type_and_names_the_expression() {
    let projection = compile(select("1 + trap(i)"), &JSON).unwrap();
    let error = projection
        .call_guests(records(&values()), &mut Scratch::default(), &mut FakeGuests)
        .unwrap_err();
    assert!(error.is::<Trap>());
    assert_eq!(format!("{error:#}"), "in `1 + trap(i)`: the guest trapped");
}

#[test]
fn an_aggregates_arguments_are_called_for_where_its_filter_holds() {
    let columns = columns(&[("x", "max(echo_back(s)) FILTER (WHERE echo_back(i) = 4)")]);
    let spec = AggregationSpec { columns, ..AggregationSpec::default() };
    let aggregation = Aggregation::compile(spec, &JSON, &signatures()).unwrap();
    let (values, mut scratch, mut guests) = (values(), Scratch::default(), Recording::default());
    let odd_ones_skipped = records(&values).enumerate().map(|(i, it)| (i % 2 == 0).then_some(it));
    aggregation.call_guests(odd_ones_skipped, &mut scratch, &mut guests).unwrap();
    assert_eq!(Vec::from_iter(guests.calls.iter().map(Vec::len)), [15, 1]);
    let fifth = records(&values).nth(4).unwrap();
    let arguments =
        aggregation.arguments(fifth, |_| true, scratch.for_record(Some(4)), &mut NoGuests);
    assert_eq!(arguments.unwrap()[0].as_ref().unwrap().value.to_json(), r#""s4""#);
}

#[test]
fn typed_arguments_have_the_form_that_the_interface_describes() {
    let sent = |expression| {
        let mut guests = Recording { is_typed: true, ..Recording::default() };
        let projection = compile(select(expression), &JSON).unwrap();
        projection.apply(record(ROW), &mut Scratch::default(), &mut guests).unwrap_err();
        guests.calls.concat().concat()
    };
    assert_eq!(sent("trap(d)"), b"2.50");
    assert_eq!(sent("trap(neg + 5)"), b"\x03\xfe\xff\xff\xff\xff\xff\xff\xff");
    assert_eq!(sent("trap(CAST(2 AS DOUBLE))"), b"\x04\0\0\0\0\0\0\0\x40");
    assert_eq!(sent("trap()"), b"\x07");
    assert_eq!(
        sent("trap(NULL, false, true, 'é', d)"),
        b"\x07\0\x01\x02\x05\x02\0\0\0\xc3\xa9\x06\x04\0\0\x002.50"
    );
}
