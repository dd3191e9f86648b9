//! Whether the expressions that are being compiled were accepted earlier, perhaps by a release that checked less.

use std::cell::Cell;

thread_local! {
    static IS_ACCEPTED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `compile` without refusing an expression for its types, or for constants that would fail every record.
/// An application that has such an expression must still open, if only to be replaced.
pub fn as_accepted_earlier<T>(compile: impl FnOnce() -> T) -> T {
    let before = IS_ACCEPTED.replace(true);
    let compiled = compile();
    IS_ACCEPTED.set(before);
    compiled
}

pub fn is_accepted_earlier() -> bool {
    IS_ACCEPTED.get()
}
