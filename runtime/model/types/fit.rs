//! Brings any JSON that can stand for a value of a type to that type's own spelling.

use anyhow::{Context, Result, anyhow, ensure};
use bigdecimal::RoundingMode;

use super::{Type, decimal, moment};
use crate::diagnostic::excerpt;
use crate::fields::{Name, integer_in_disguise};
use crate::json::{self, Members};
use crate::record::check_size;

impl Type {
    /// Appends valid JSON as a value of this type. Text that spells a number or a truth is one.
    pub fn fit(&self, value: &str, out: &mut Vec<u8>) -> Result<()> {
        let is_not = || anyhow!("{} is not of the type {self}", excerpt(value));
        match self {
            _ if value == "null" => out.extend_from_slice(b"null"),
            Self::Boolean => {
                let truth = json::text(value)?.trim().to_ascii_lowercase().parse::<bool>();
                json::write(&truth.map_err(|_| is_not())?, out);
            }
            Self::Int => json::write(&whole::<i32>(value).ok_or_else(is_not)?, out),
            Self::BigInt => json::write(&whole::<i64>(value).ok_or_else(is_not)?, out),
            Self::Double => {
                let number: f64 = json::text(value)?.trim().parse().map_err(|_| is_not())?;
                ensure!(
                    number.is_finite(),
                    "a DOUBLE is finite, and {} is not; declare it VARCHAR, and TRY_CAST that",
                    excerpt(value)
                );
                json::write(&(number + 0.0), out);
            }
            &Self::Decimal(precision, scale) => {
                let number = decimal::parse(value)?;
                let number = number.with_scale_round(scale.into(), RoundingMode::HalfUp);
                let digits = decimal::unscaled(&number, precision.into(), scale.into())?;
                decimal::write(digits, scale.into(), out)?;
            }
            Self::Text if value.starts_with('"') => out.extend_from_slice(value.as_bytes()),
            Self::Text => json::write(value, out),
            Self::Bytes => json::write_bytes(&json::bytes(value)?, out),
            Self::Timestamp => json::write(&moment::millis(moment::instant(value)?), out),
            Self::Date => json::write(&moment::days(value)?, out),
            Self::Array(item) => {
                let items = json::elements(value).map_err(|_| is_not())?;
                json::write_array(items, out, |value, out| item.fit(value, out))?;
            }
            Self::Map(item) => {
                let members = json::members(value).map_err(|_| is_not())?.0;
                json::write_object(members, out, |value, out| item.fit(value, out))?;
            }
            Self::Struct(fields) => {
                fit_columns(fields, &json::members(value).map_err(|_| is_not())?, out)?;
            }
        }
        check_size("the row", out.len())
    }
}

/// Appends an object of exactly these columns. Each is matched in any case, and is null if absent.
pub fn fit_columns(columns: &[(String, Type)], given: &Members, out: &mut Vec<u8>) -> Result<()> {
    let found = given.assign(columns.iter().map(|(name, _)| &**name));
    let columns = columns.iter().zip(found).map(|(column, value)| (&column.0, (column, value)));
    json::write_object(columns, out, |((name, kind), value), out| {
        kind.fit(value.unwrap_or("null"), out).with_context(|| format!("`{}`", Name(name)))
    })
}

/// The whole number that valid JSON is, or that a string holds.
pub fn whole<N: TryFrom<i128>>(value: &str) -> Option<N> {
    let text = json::text(value).ok()?;
    let number =
        text.trim().parse().ok().or_else(|| integer_in_disguise(text.trim()).map(i128::from));
    number?.try_into().ok()
}
