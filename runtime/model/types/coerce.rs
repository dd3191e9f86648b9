//! Converts any JSON that can stand for a value of a type to that type's own spelling.

use anyhow::{Context, Result, anyhow, ensure};
use bigdecimal::RoundingMode;

use super::integer::parse_integer;
use super::{Type, decimal, moment};
use crate::diagnostic::excerpt;
use crate::identifier::FieldName;
use crate::json::{self, Members};
use crate::record::check_size;

impl Type {
    /// Appends valid JSON as a value of this type. A string that spells a number or a boolean counts as one.
    pub fn coerce(&self, value: &str, out: &mut Vec<u8>) -> Result<()> {
        let wrong_type = || anyhow!("{} is not of the type {self}", excerpt(value));
        match self {
            _ if value == "null" => out.extend_from_slice(b"null"),
            Self::Boolean => {
                let boolean = json::text(value)?.trim().to_ascii_lowercase().parse::<bool>();
                json::write(&boolean.map_err(|_| wrong_type())?, out);
            }
            Self::Int => json::write(&parse_integer::<i32>(value).ok_or_else(wrong_type)?, out),
            Self::BigInt => json::write(&parse_integer::<i64>(value).ok_or_else(wrong_type)?, out),
            Self::Double => {
                let number: f64 = json::text(value)?.trim().parse().map_err(|_| wrong_type())?;
                ensure!(
                    number.is_finite(),
                    "a DOUBLE is finite, and {} is not; declare it VARCHAR, and TRY_CAST that",
                    excerpt(value)
                );
                // Adding zero turns -0.0 into 0.0.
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
                let items = json::elements(value).map_err(|_| wrong_type())?;
                json::write_array(items, out, |value, out| item.coerce(value, out))?;
            }
            Self::Map(item) => {
                let members = json::members(value).map_err(|_| wrong_type())?.0;
                json::write_object(members, out, |value, out| item.coerce(value, out))?;
            }
            Self::Struct(fields) => {
                coerce_columns(fields, &json::members(value).map_err(|_| wrong_type())?, out)?;
            }
        }
        check_size("the row", out.len())
    }
}

/// Appends an object of exactly these columns. Names match in any case, and an absent column is null.
pub fn coerce_columns(
    columns: &[(String, Type)],
    given: &Members,
    out: &mut Vec<u8>,
) -> Result<()> {
    let found = given.match_names(columns.iter().map(|(name, _)| &**name));
    let columns = columns.iter().zip(found).map(|(column, value)| (&column.0, (column, value)));
    json::write_object(columns, out, |((name, kind), value), out| {
        kind.coerce(value.unwrap_or("null"), out).with_context(|| format!("`{}`", FieldName(name)))
    })
}
