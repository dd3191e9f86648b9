//! Whether a call is refused at compile time if its constant arguments would make it fail for every record.

use std::cell::Cell;

thread_local! {
    static ARE_CHECKED: Cell<bool> = const { Cell::new(true) };
}

/// Runs `compile` with these checks off, for expressions that were accepted earlier. An application that has
/// them must still open, if only to be replaced.
pub fn without_constant_checks<T>(compile: impl FnOnce() -> T) -> T {
    let before = ARE_CHECKED.replace(false);
    let compiled = compile();
    ARE_CHECKED.set(before);
    compiled
}

pub fn are_constants_checked() -> bool {
    ARE_CHECKED.get()
}
