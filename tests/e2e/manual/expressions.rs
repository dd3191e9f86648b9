//! Wherever a page says "`EXPRESSION` gives `JSON`", it does.

use regex::Regex;

use super::pages;
use crate::local::folder::Folder;

#[test]
fn expressions_give_the_results_that_are_stated() {
    let (claim, folder) = (Regex::new("`([^`\n]+)` gives `([^`\n]+)`").unwrap(), Folder::new());
    folder.write("in.jsonl", "{}\n");
    let (mut checked, mut wrong) = (0, Vec::new());
    for (page, text) in pages() {
        for (sentence, [expression, result]) in claim.captures_iter(&text).map(|it| it.extract()) {
            if serde_json::from_str::<serde_json::Value>(result).is_err() {
                continue;
            }
            let manifest = format!(
                "name = 'app'\nsource.in.topic = 'in'
                 step.a = {{ from = 'in', select.x = {expression:?} }}
                 sink.out = {{ from = 'a', topic = 'out' }}"
            );
            folder.write("app.toml", manifest);
            let run = folder.weir("run . --input in=in.jsonl");
            if !run.stdout.contains(&format!("\"value\":{{\"x\":{result}}}")) {
                wrong.push(format!("{page}: {sentence}\n{}{}", run.stdout, run.stderr));
            }
            checked += 1;
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(checked >= 30, "only {checked} examples were found");
}
