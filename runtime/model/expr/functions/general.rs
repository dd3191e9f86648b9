//! Functions that compare values of any type.

use std::cmp::Ordering;

use anyhow::Result;

use super::builtin::Builtin;
use super::parameters::ANY;
use super::returns;
use crate::expr::Value;

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::new(&["nullif"], &[ANY, ANY], returns::COMMON, |args| {
        let is_equal = args[0].compare(&args[1])? == Some(Ordering::Equal);
        Ok(if is_equal { Value::Null } else { args[0].take() })
    })
    .accepts_nulls(),
    Builtin::new(&["greatest"], &[ANY], returns::COMMON, |args| extreme(args, Ordering::Greater))
        .last_repeats()
        .accepts_nulls(),
    Builtin::new(&["least"], &[ANY], returns::COMMON, |args| extreme(args, Ordering::Less))
        .last_repeats()
        .accepts_nulls(),
];

/// Returns the greatest or the least argument, according to `better`. Nulls are ignored.
fn extreme<'a>(args: &mut [Value<'a>], better: Ordering) -> Result<Value<'a>> {
    let mut best = Value::Null;
    for arg in args {
        if best.is_null() || arg.compare(&best)? == Some(better) {
            best = arg.take();
        }
    }
    Ok(best)
}
