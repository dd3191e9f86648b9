//! `sum` and `avg`.

use anyhow::{Context, Result};
use rust_decimal::Decimal;

use weir_model::expr::Value;
use weir_model::record::wire;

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
    pub fn add(&mut self, value: &Value<'_>, step: i64) -> Result<()> {
        value.to_f64()?;
        self.sum = if step < 0 { self.sum.subtract(value) } else { self.sum.add(value) }?;
        self.count += step;
        Ok(())
    }

    pub fn merge(&mut self, other: &Self) -> Result<()> {
        (self.sum, self.count) = (self.sum.add(&other.sum)?, self.count + other.count);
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

    /// The kind of number is kept too, since it decides how the next addition rounds.
    pub fn write(&self, out: &mut Vec<u8>) {
        wire::put_number(out, self.count);
        match self.sum {
            Value::Decimal(sum) => out.extend([&[1], &sum.serialize()[..]].concat()),
            Value::Float(sum) => out.extend([&[2], &sum.to_le_bytes()[..]].concat()),
            Value::Int(sum) | Value::Time(sum) => {
                out.push(0);
                wire::put_number(out, sum);
            }
            _ => {}
        }
    }

    pub fn read(bytes: &mut wire::Reader<'_>) -> Result<Self> {
        const DAMAGED: &str = "a stored sum is damaged";

        let count = bytes.number()?;
        let sum = match bytes.byte()? {
            0 => Value::Int(bytes.number()?),
            1 => Value::Decimal(Decimal::deserialize(*bytes.0.as_array().context(DAMAGED)?)),
            _ => Value::Float(f64::from_le_bytes(*bytes.0.as_array().context(DAMAGED)?)),
        };
        Ok(Self { sum, count })
    }
}
