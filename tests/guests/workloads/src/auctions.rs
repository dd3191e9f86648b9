//! What Nexmark's queries do with an event.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use weir_sdk::{Context, Record, Result};

#[derive(Deserialize, Serialize)]
pub struct Auction {
    id: i64,
    seller: i64,
    category: i64,
}

#[derive(Deserialize, Serialize)]
struct Person<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    city: Cow<'a, str>,
    #[serde(borrow)]
    state: Cow<'a, str>,
}

#[derive(Deserialize)]
struct Named<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
}

pub fn in_euros(record: Record, cx: &Context) -> Result {
    #[derive(Deserialize, Serialize)]
    struct Bid<'a> {
        auction: i64,
        bidder: i64,
        price: i64,
        date_time: i64,
        #[serde(borrow)]
        extra: Cow<'a, str>,
    }

    let bid: Bid = record.json()?;
    cx.emit(record.with_json(&Bid { price: bid.price * 908 / 1000, ..bid })?);
    Ok(())
}

pub fn selected(record: Record, cx: &Context) -> Result {
    #[derive(Deserialize, Serialize)]
    struct Price {
        auction: i64,
        price: i64,
    }

    let bid: Price = record.json()?;
    if bid.auction % 123 == 0 {
        cx.emit(record.with_json(&bid)?);
    }
    Ok(())
}

pub fn in_category(record: Record, cx: &Context) -> Result {
    let auction: Auction = record.json()?;
    if auction.category == 10 {
        cx.emit(record.with_json(&auction)?);
    }
    Ok(())
}

pub fn in_states(record: Record, cx: &Context) -> Result {
    let person: Person = record.json()?;
    if ["OR", "ID", "CA"].contains(&&*person.state) {
        cx.emit(record.with_json(&person)?);
    }
    Ok(())
}

pub fn seller_of(auction: Auction) -> Result<i64> {
    Ok(auction.seller)
}

pub fn local(record: Record, cx: &Context) -> Result {
    #[derive(Deserialize)]
    struct Joined<'a> {
        offered: Auction,
        #[serde(borrow)]
        sellers: Person<'a>,
    }
    #[derive(Serialize)]
    struct Local<'a> {
        #[serde(flatten)]
        seller: Person<'a>,
        id: i64,
    }

    cx.emit(match record.json()? {
        Some(Joined { offered, sellers }) => {
            record.with_json(&Local { seller: sellers, id: offered.id })?
        }
        None => record,
    });
    Ok(())
}

pub fn name(record: Record, cx: &Context) -> Result {
    cx.emit(record.with_json(&record.json::<Named>()?.name)?);
    Ok(())
}

pub fn by_seller(record: Record, cx: &Context) -> Result {
    cx.emit(record.with_key(&record.json::<Auction>()?.seller.to_string()).with_value("0"));
    Ok(())
}

pub fn new_seller(record: Record, cx: &Context) -> Result {
    #[derive(Deserialize)]
    struct Opened {
        auctions: i64,
        window_start: i64,
    }
    #[derive(Deserialize)]
    struct Joined<'a> {
        #[serde(borrow)]
        arrivals: Named<'a>,
        opened: Opened,
    }
    #[derive(Serialize)]
    struct NewSeller<'a> {
        name: &'a str,
        auctions: i64,
    }

    let Joined { arrivals, opened } = record.json()?;
    let key = format!("{}@{}", record.key_text()?.unwrap_or_default(), opened.window_start);
    let row = NewSeller { name: &arrivals.name, auctions: opened.auctions };
    cx.emit(record.with_key(&key).with_json(&row)?);
    Ok(())
}
