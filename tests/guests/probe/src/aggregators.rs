//! Aggregators: one with every operation, and one with the fewest.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weir_sdk::{Aggregator, Merge, Result, Retract, bail};

/// Spells out its history, such as `+a+7-a`. Fails on the value `"fail"`, and panics on `"panic"`.
#[derive(Default, Serialize, Deserialize)]
pub struct Concat(String);

impl Concat {
    fn append(&mut self, sign: char, value: &Value) -> Result {
        self.0.push(sign);
        match value.as_str() {
            Some("fail") => bail!("told to fail"),
            Some("panic") => panic!("told to panic"),
            Some(text) => self.0 += text,
            None => self.0 += &value.to_string(),
        }
        Ok(())
    }
}

impl Aggregator for Concat {
    type Value = Value;

    fn add(&mut self, value: Value) -> Result {
        self.append('+', &value)
    }

    fn finish(&self) -> Result<impl Serialize> {
        Ok(&self.0)
    }
}

impl Retract for Concat {
    fn retract(&mut self, value: Value) -> Result {
        self.append('-', &value)
    }
}

impl Merge for Concat {
    fn merge(&mut self, later: Self) -> Result {
        self.0 += &later.0;
        Ok(())
    }
}

/// Counts values, nulls too. It can neither merge nor retract.
#[derive(Default, Serialize, Deserialize)]
pub struct Tally(u64);

impl Aggregator for Tally {
    type Value = IgnoredAny;

    fn add(&mut self, _: IgnoredAny) -> Result {
        self.0 += 1;
        Ok(())
    }

    fn finish(&self) -> Result<impl Serialize> {
        Ok(self.0)
    }
}
