//! Guests written in WAT, which can do what no SDK would.

use wit_component::metadata::Bindgen;
use wit_component::{StringEncoding, embed_component_metadata};

use super::folder::Folder;
use crate::support::Finished;

/// What to put at the marks in `guest.wat`.
#[derive(Default)]
pub struct Guest<'a> {
    pub imports: &'a str,
    pub items: &'a str,
    pub open: &'a str,
    pub process: &'a str,
}

impl Guest<'_> {
    /// A core module that embeds the WIT world, as a compiler leaves it.
    pub fn build(&self) -> Vec<u8> {
        let text = include_str!("guest.wat")
            .replace(";; IMPORTS", self.imports)
            .replace(";; ITEMS", self.items)
            .replace(";; OPEN", self.open)
            .replace(";; PROCESS", self.process);
        let mut module = wat::parse_str(text).unwrap();
        let mut resolve = Bindgen::default().resolve;
        let package =
            resolve.push_str("guest.wit", include_str!("../../../wit/guest.wit")).unwrap();
        let world = resolve.select_world(&[package], Some("processors")).unwrap();
        embed_component_metadata(&mut module, &resolve, world, StringEncoding::UTF8).unwrap();
        module
    }
}

/// Runs a guest on the lines `before`, `!` and `after`, with dead letters to the topic `failed`.
#[track_caller]
pub fn run(wasm: &[u8], batch_size: usize) -> Finished {
    let folder = Folder::new();
    folder.write("guest.wasm", wasm);
    folder.write("in.txt", "before\n!\nafter\n");
    folder.write(
        "app.toml",
        "name = 'handmade'
         component = 'guest.wasm'
         on-error = { dead-letter = 'failed' }
         limits = { time = '100ms', memory = '16MiB' }
         source.in = { topic = 'in', format = 'text' }
         step.a = { from = 'in', process = 'run', stores = ['s'] }
         sink.out = { from = 'a', topic = 'out', format = 'text' }",
    );
    folder.weir(&format!("run . --input in=in.txt --batch-size {batch_size}"))
}

/// A call whose arguments are all `i32` constants.
pub fn call(function: &str, arguments: &[i32]) -> String {
    let arguments = arguments.iter().map(|argument| format!(" (i32.const {argument})"));
    format!("(call ${function}{})", String::from_iter(arguments))
}
