//! Chooses the units of the next batch: always the earliest of the inputs' next units, with ties to tables.

use super::chunk::{Unit, UnitKind};
use super::task_input::TaskInput;

/// Returns up to `at_most` units, each with the index of its input, and finishes none. A record that cannot
/// be decoded comes alone.
pub fn select(inputs: &[TaskInput], at_most: usize) -> Vec<(usize, &Unit)> {
    let mut remaining = Vec::from_iter(inputs.iter().map(TaskInput::pending_units));
    let mut selected = Vec::new();
    while selected.len() < at_most {
        let exhausted = || {
            inputs
                .iter()
                .zip(&remaining)
                .filter(|(_, units)| units.is_empty())
                .map(|(input, _)| input)
        };
        // An input that this batch has used up, or that is not caught up, may have earlier records to come.
        if exhausted()
            .any(|input| !input.pending_units().is_empty() || !input.has_nothing_to_read())
        {
            break;
        }
        let heads =
            remaining.iter().enumerate().filter_map(|(index, units)| Some((index, units.first()?)));
        let ready =
            heads.filter(|&(index, unit)| !exhausted().any(|input| input.blocks(index, unit)));
        let Some((index, unit)) = ready.min_by_key(|&(index, unit)| inputs[index].sort_key(unit))
        else {
            break;
        };
        if matches!(unit.kind, UnitKind::Undecodable { .. }) {
            if selected.is_empty() {
                selected.push((index, unit));
            }
            break;
        }
        selected.push((index, unit));
        remaining[index] = &remaining[index][1..];
    }
    selected
}
