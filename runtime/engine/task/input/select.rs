//! Chooses the units of the next batch: always the earliest head among the task's inputs, with
//! ties to tables.

use super::chunk::{Unit, UnitKind};
use super::feed::Feed;

/// Returns up to `at_most` units, each with the number of its input, and finishes none. A record
/// that does not decode comes alone.
pub fn select(feeds: &[Feed], at_most: usize) -> Vec<(usize, &Unit)> {
    let mut rests = Vec::from_iter(feeds.iter().map(Feed::units));
    let mut chosen = Vec::new();
    while chosen.len() < at_most {
        let empty =
            || feeds.iter().zip(&rests).filter(|(_, rest)| rest.is_empty()).map(|(feed, _)| feed);
        // An input that this batch has used up may have more in its inbox.
        if empty().any(|feed| !feed.units().is_empty() || !feed.is_drained()) {
            break;
        }
        let heads =
            rests.iter().enumerate().filter_map(|(input, rest)| Some((input, rest.first()?)));
        let free = heads.filter(|&(input, unit)| !empty().any(|feed| feed.holds_up(input, unit)));
        let Some((input, unit)) = free.min_by_key(|&(input, unit)| feeds[input].rank(unit)) else {
            break;
        };
        let is_undecodable = matches!(unit.kind, UnitKind::Undecodable { .. });
        if is_undecodable && !chosen.is_empty() {
            break;
        }
        chosen.push((input, unit));
        if is_undecodable {
            break;
        }
        rests[input] = &rests[input][1..];
    }
    chosen
}
