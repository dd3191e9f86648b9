//! What the workloads do with a purchase.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use weir_sdk::{Aggregator, Context, Merge, Record, Result};

#[derive(Deserialize, Serialize)]
struct Purchase<'a> {
    #[serde(borrow)]
    id: Cow<'a, str>,
    amount_cents: i64,
}

/// Emits the tax on a large purchase.
pub fn tax(record: Record, cx: &Context) -> Result {
    #[derive(Deserialize)]
    struct Priced<'a> {
        #[serde(borrow)]
        id: Cow<'a, str>,
        #[serde(borrow)]
        country: Cow<'a, str>,
        amount_cents: i64,
    }
    #[derive(Serialize)]
    struct Taxed<'a> {
        id: &'a str,
        country: &'a str,
        tax_cents: i64,
    }

    let Priced { id, country, amount_cents } = &record.json()?;
    if *amount_cents >= 50_000 {
        cx.emit(record.with_json(&Taxed { id, country, tax_cents: amount_cents / 5 })?);
    }
    Ok(())
}

pub fn enrich(record: Record, cx: &Context) -> Result {
    #[derive(Deserialize, Serialize)]
    struct Customer<'a> {
        #[serde(borrow)]
        name: Cow<'a, str>,
        #[serde(borrow)]
        tier: Cow<'a, str>,
    }

    cx.emit(record.with_json(&record.json::<Joined<Customer>>()?)?);
    Ok(())
}

pub fn paid(record: Record, cx: &Context) -> Result {
    #[derive(Deserialize, Serialize)]
    struct Payment<'a> {
        #[serde(borrow)]
        method: Cow<'a, str>,
    }

    cx.emit(record.with_json(&record.json::<Joined<Payment>>()?)?);
    Ok(())
}

/// Read as a join's two sides, and written as one row.
#[derive(Deserialize)]
struct Joined<'a, T> {
    #[serde(borrow)]
    purchases: Purchase<'a>,
    #[serde(alias = "payments")]
    customers: T,
}

impl<T: Serialize> Serialize for Joined<'_, T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Row<L, R> {
            #[serde(flatten)]
            left: L,
            #[serde(flatten)]
            right: R,
        }
        Row { left: &self.purchases, right: &self.customers }.serialize(serializer)
    }
}

/// Purchases, their sum and the largest. As a tuple it is stored without names.
#[derive(Default, Serialize, Deserialize)]
pub struct Spend(i64, i64, i64);

#[derive(Deserialize)]
pub struct Amount {
    amount_cents: i64,
}

impl Aggregator for Spend {
    type Value = Amount;

    fn add(&mut self, Amount { amount_cents }: Amount) -> Result {
        self.merge(Self(1, amount_cents, amount_cents))
    }

    fn finish(&self) -> Result<impl Serialize> {
        #[derive(Serialize)]
        struct Named {
            purchases: i64,
            cents: i64,
            largest: i64,
        }
        Ok(Named { purchases: self.0, cents: self.1, largest: self.2 })
    }
}

impl Merge for Spend {
    fn merge(&mut self, other: Self) -> Result {
        *self = Self(self.0 + other.0, self.1 + other.1, self.2.max(other.2));
        Ok(())
    }
}
