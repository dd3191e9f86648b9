//! Cuts a failing case down.

use super::case::Case;

/// Removes ever shorter runs of inputs, last first, until every input is needed for it to fail.
pub fn shrink(mut case: Case, fails: impl Fn(&Case) -> bool) -> Case {
    let mut run = case.inputs.len().div_ceil(2);
    while run > 0 {
        let before = case.inputs.len();
        let mut end = before;
        while end > 0 {
            let start = end.saturating_sub(run);
            let mut smaller = case.clone();
            smaller.inputs.drain(start..end);
            if !smaller.inputs.is_empty() && fails(&smaller) {
                case = smaller;
            }
            end = start;
        }
        if run > 1 || case.inputs.len() == before {
            run /= 2;
        }
    }
    case
}
