//! The best in each window, with ties: Nexmark's q5 and q7.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use weir_sdk::{Aggregator, Context, Record, Result};

/// The highest score so far, and all that have it.
#[derive(Default, Serialize, Deserialize)]
pub struct Leaders {
    score: i64,
    ties: BTreeSet<Vec<i64>>,
}

/// Of one auction's bids.
#[derive(Default, Serialize, Deserialize)]
pub struct Highest(Leaders);

#[derive(Deserialize)]
pub struct Bid {
    auction: i64,
    bidder: i64,
    price: i64,
    date_time: i64,
}

impl Leaders {
    fn of(score: i64, entry: &[i64]) -> Self {
        Self { score, ties: [entry.to_vec()].into() }
    }
}

impl Aggregator for Leaders {
    type Value = Self;

    fn add(&mut self, other: Self) -> Result {
        match other.score.cmp(&self.score) {
            Ordering::Less => {}
            Ordering::Equal => self.ties.extend(other.ties),
            Ordering::Greater => *self = other,
        }
        Ok(())
    }

    fn finish(&self) -> Result<impl Serialize> {
        Ok(self)
    }
}

impl Aggregator for Highest {
    type Value = Bid;

    fn add(&mut self, bid: Bid) -> Result {
        self.0.add(Leaders::of(bid.price, &[bid.auction, bid.bidder, bid.date_time]))
    }

    fn finish(&self) -> Result<impl Serialize> {
        Ok(self)
    }
}

pub fn count_by_window(record: Record, cx: &Context) -> Result {
    #[derive(Deserialize)]
    struct Row {
        bids: i64,
        window_start: i64,
    }

    let (row, auction): (Row, _) =
        (record.json()?, record.key_text()?.unwrap_or_default().parse()?);
    emit(record, row.window_start, &Leaders::of(row.bids, &[auction]), cx)
}

pub fn leaders_by_window(record: Record, cx: &Context) -> Result {
    #[derive(Deserialize)]
    struct Row {
        leaders: Leaders,
        window_start: i64,
    }

    let row: Row = record.json()?;
    emit(record, row.window_start, &row.leaders, cx)
}

fn emit(record: Record, window: i64, leaders: &Leaders, cx: &Context) -> Result {
    cx.emit(record.without_headers().with_key(&window.to_string()).with_json(leaders)?);
    Ok(())
}
