//! Sums up a visit to a web site: where it began, where it ended and which pages it saw.
//!
//! Weir finds the sessions and stores them. All that is left here is how to add a click to a
//! journey, and how to make one journey of two when a late click shows that they belong together.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use weir_sdk::{Aggregator, Merge, Result};

weir_sdk::export! { aggregator "journey" => Journey }

/// A time and a page. Clicks may arrive in any order, so they are compared by time.
type Click = (i64, String);

#[derive(Default, Serialize, Deserialize)]
struct Journey {
    first: Option<Click>,
    last: Option<Click>,
    pages: BTreeSet<String>,
}

#[derive(Serialize)]
struct Summary<'a> {
    entry: Option<&'a String>,
    exit: Option<&'a String>,
    pages: &'a BTreeSet<String>,
}

impl Aggregator for Journey {
    type Value = Click;

    fn add(&mut self, click: Click) -> Result {
        let pages = BTreeSet::from([click.1.clone()]);
        self.merge(Self { first: Some(click.clone()), last: Some(click), pages })
    }

    fn finish(&self) -> Result<impl Serialize> {
        Ok(Summary {
            entry: self.first.as_ref().map(|(_, page)| page),
            exit: self.last.as_ref().map(|(_, page)| page),
            pages: &self.pages,
        })
    }
}

impl Merge for Journey {
    fn merge(&mut self, other: Self) -> Result {
        self.first = self.first.take().into_iter().chain(other.first).min();
        self.last = self.last.take().into_iter().chain(other.last).max();
        self.pages.extend(other.pages);
        Ok(())
    }
}
