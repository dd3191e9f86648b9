//! How clocks move when inputs fall silent.

use weir_model::record::time::{INFINITY, Millis};
use weir_plan::{Plan, Role};

use super::feed::Feed;
use crate::operators::repartition::Status;

/// No deadline further off than about 35 years is waited for.
const FURTHEST: Millis = 1 << 40;

/// A burst reaches every partition well within this.
const LONGEST_STIRRING: Millis = 5000;

/// How long idle senders hold the clock again, once a silence that all shared has ended.
pub fn stirring(plan: &Plan) -> Millis {
    let idles = plan.read_topics().filter_map(|(input, _)| Some(input.source()?.idle));
    idles.fold(LONGEST_STIRRING, Millis::min)
}

/// Lets each idle input's clock follow those that it would otherwise hold back.
pub fn follow_peers(feeds: &mut [Feed], now: Millis, stirring: Millis) {
    for index in 0..feeds.len() {
        let peers = || feeds[index].input.holds_back.iter().map(|&peer| &feeds[peer]);
        let watermark =
            peers().map(|peer| peer.progress.watermark).filter(|&it| it != INFINITY).max();
        let Some(watermark) = watermark.filter(|_| feeds[index].is_passive(now)) else { continue };
        let (are_silent, feed) = (peers().all(|peer| peer.is_passive(now)), &mut feeds[index]);
        feed.shared_silence |= are_silent;
        if !are_silent
            && watermark > feed.progress.watermark
            && std::mem::take(&mut feed.shared_silence)
        {
            feed.stir(now, stirring);
        }
        if feed.is_passive(now) {
            feed.raise_watermark(watermark);
        }
    }
}

/// With `advance-when-idle`, and no stream left that is not idle, moves clocks up to the wall clock
/// if that makes a timer due. Returns when on the wall clock it does: at most `now` if it has.
pub fn follow_wall_clock(
    feeds: &mut [Feed],
    now: Millis,
    is_due: impl Fn(&[Millis]) -> bool,
) -> Option<Millis> {
    let is_idle = |feed: &Feed| feed.status(now) == Status::Idle;
    let lags =
        Vec::from_iter(feeds.iter().map(|feed| feed.input.idle_lag.filter(|_| is_idle(feed))));
    let is_active = |feed: &Feed| feed.input.role == Role::Stream && !feed.is_passive(now);
    if lags.iter().all(Option::is_none) || feeds.iter().any(is_active) {
        return None;
    }
    let watermarks_at = |wall: Millis| {
        let watermarks = feeds.iter().map(|feed| feed.progress.watermark).zip(&lags);
        Vec::from_iter(watermarks.map(|(watermark, lag)| {
            lag.map_or(watermark, |lag| watermark.max(wall.saturating_sub(lag)))
        }))
    };
    if is_due(&watermarks_at(now)) {
        let watermarks = watermarks_at(now);
        feeds
            .iter_mut()
            .zip(watermarks)
            .for_each(|(feed, watermark)| feed.raise_watermark(watermark));
        return Some(now);
    }
    // Holds lie between an input's clock and a timer's, so the moment is searched for.
    let (mut early, mut due) =
        (now, Some(now.saturating_add(FURTHEST)).filter(|&wall| is_due(&watermarks_at(wall)))?);
    while due - early > 1 {
        let middle = early.midpoint(due);
        *if is_due(&watermarks_at(middle)) { &mut due } else { &mut early } = middle;
    }
    Some(due)
}
