use std::collections::BTreeMap;

use rand::SeedableRng as _;
use rand::rngs::StdRng;
use serde_json::value::RawValue;

use super::*;
use crate::types::samples;

#[test]
fn depth_counts_open_brackets_outside_strings() {
    let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
    assert!(check_depth(&nested(MAX_DEPTH)).is_ok());
    assert!(check_depth(&nested(MAX_DEPTH + 1)).is_err());
    assert!(is_valid(&nested(MAX_DEPTH)) && !is_valid(&nested(MAX_DEPTH + 1)));
    let member = |depth| for_each_member(&format!(r#"{{"a":{}}}"#, nested(depth)), |_, _| {});
    assert!(member(MAX_DEPTH - 1).is_some() && member(MAX_DEPTH).is_none());
    assert!(check_depth(&format!(r#"["\"{}"]"#, "[".repeat(500))).is_ok());
    assert!(check_depth(&format!("[{}1]", "{},".repeat(500))).is_ok());
}

#[test]
fn compacting_leaves_strings_and_digits_alone() {
    let mut out = Vec::new();
    compact("{\n \"a b\" : \"\\\" \\\\\" ,\r\n\t\"n\": [ 1.50 ] }", &mut out);
    assert_eq!(out, br#"{"a b":"\" \\","n":[1.50]}"#);
}

#[test]
fn the_scanner_accepts_and_splits_what_serde_json_does() {
    let intact = r#" {"a":-0.5e+10, "long name é\u00e9\n":[0, 12 ,{"":null},[ ],true,false],"z" : "\"\\ x\/ 0123456789 ","o":{ }} "#;
    let characters = Vec::from_iter(intact.chars());
    let spares = Vec::from_iter("\"\\,:[]{}-+.0eE9u \t\n\x01\x1f\x7fé".chars());
    let random = &mut StdRng::seed_from_u64(1);
    let mut valid = 0;
    for _ in 0..100_000 {
        let text = String::from_iter(samples::damage(random, &characters, &spares));
        assert_eq!(is_valid(&text), serde_json::from_str::<IgnoredAny>(&text).is_ok(), "{text}");
        let expected = serde_json::from_str::<BTreeMap<String, &RawValue>>(&text).ok();
        let found = members(&text).ok().map(|members| BTreeMap::from_iter(members.0));
        let expected = expected.map(|members| {
            BTreeMap::from_iter(members.into_iter().map(|(name, it)| (name.into(), it.get())))
        });
        valid += usize::from(found.is_some());
        assert_eq!(found, expected, "{text}");
    }
    assert!(valid > 2000, "{valid}");
}
