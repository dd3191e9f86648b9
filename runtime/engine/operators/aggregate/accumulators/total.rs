//! The accumulator of `sum` and `avg`.

use anyhow::{Context, Result, bail};
use rust_decimal::Decimal;

use weir_model::expr::Value;
use weir_model::record::wire;

/// The byte that says what kind of number a stored sum is.
const INTEGER: u8 = 0;
const DECIMAL: u8 = 1;
const FLOAT: u8 = 2;

pub struct Total {
    sum: Value<'static>,
    count: i64,
}

impl Default for Total {
    fn default() -> Self {
        Self { sum: Value::Int(0), count: 0 }
    }
}

impl Total {
    pub fn add(&mut self, value: &Value<'_>, delta: i64) -> Result<()> {
        // Refuses a value that is not a number.
        value.to_f64()?;
        self.sum = if delta < 0 { self.sum.subtract(value) } else { self.sum.add(value) }?;
        self.count += delta;
        Ok(())
    }

    pub fn merge(&mut self, other: &Self) -> Result<()> {
        self.sum = self.sum.add(&other.sum)?;
        self.count += other.count;
        Ok(())
    }

    pub fn sum(&self) -> Value<'static> {
        if self.count > 0 { self.sum.clone() } else { Value::Null }
    }

    pub fn mean(&self) -> Result<Value<'static>> {
        Ok(if self.count > 0 {
            Value::Float(self.sum.to_f64()? / self.count as f64)
        } else {
            Value::Null
        })
    }

    /// The kind of number is stored too, since it decides how the next addition rounds.
    pub fn write(&self, out: &mut Vec<u8>) {
        wire::put_number(out, self.count);
        match self.sum {
            Value::Decimal(sum) => out.extend([&[DECIMAL], &sum.serialize()[..]].concat()),
            Value::Float(sum) => out.extend([&[FLOAT], &sum.to_le_bytes()[..]].concat()),
            Value::Int(sum) | Value::Time(sum) => {
                out.push(INTEGER);
                wire::put_number(out, sum);
            }
            _ => debug_assert!(false, "a sum is not a number"),
        }
    }

    pub fn read(bytes: &mut wire::Reader<'_>) -> Result<Self> {
        const DAMAGED: &str = "a stored sum is damaged";

        let count = bytes.number()?;
        let sum = match bytes.byte()? {
            INTEGER => Value::Int(bytes.number()?),
            DECIMAL => Value::Decimal(Decimal::deserialize(*bytes.0.as_array().context(DAMAGED)?)),
            FLOAT => Value::Float(f64::from_le_bytes(*bytes.0.as_array().context(DAMAGED)?)),
            kind => bail!("a stored sum is of the unknown kind {kind}"),
        };
        Ok(Self { sum, count })
    }
}
