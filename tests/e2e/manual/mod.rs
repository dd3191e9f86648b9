//! The manual's examples, taken from its Markdown files and run. `sdks::manual` runs the guests' code.

mod expressions;
mod manifests;
mod sql;
mod tutorial;

use std::fs;

use crate::support::repo;

/// A fenced block of a page.
struct Block {
    page: String,
    tag: String,
    text: String,
}

/// The path and the text of the README and of each page in `docs/`.
fn pages() -> Vec<(String, String)> {
    let names = fs::read_dir(repo("docs")).unwrap().map(|entry| entry.unwrap().file_name());
    let paths = names.map(|name| format!("docs/{}", name.display()));
    let mut paths = Vec::from_iter(paths.filter(|path| path.ends_with(".md")));
    paths.push("README.md".into());
    paths.sort();
    paths.into_iter().map(|path| (path.clone(), fs::read_to_string(repo(&path)).unwrap())).collect()
}

/// Every block, in the order of its page.
fn blocks() -> Vec<Block> {
    let mut blocks = Vec::new();
    for (page, text) in pages() {
        for fenced in text.split("```").skip(1).step_by(2) {
            let (tag, text) = fenced.split_once('\n').unwrap();
            blocks.push(Block { page: page.clone(), tag: tag.into(), text: text.into() });
        }
    }
    blocks
}

/// The texts of one page's blocks that have a tag.
fn blocks_of(page: &str, tag: &str) -> Vec<String> {
    let found = blocks().into_iter().filter(|it| it.page == page && it.tag == tag);
    found.map(|it| it.text).collect()
}
