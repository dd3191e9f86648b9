//! Refuses at compile time a call whose constant arguments would make it fail for every record.

use std::cell::Cell;

use anyhow::Result;

use super::builtin::Builtin;
use super::{collections, json_text, math, text, time_format};
use crate::expr::Value;
use crate::expr::kinds::TIME_LIKE;

thread_local! {
    static ARE_CHECKED: Cell<bool> = const { Cell::new(true) };
}

/// Runs `compile` with these checks off, for expressions that were accepted earlier. An application that has
/// them must still open, if only to be replaced.
pub fn without_constant_checks<T>(compile: impl FnOnce() -> T) -> T {
    let before = ARE_CHECKED.replace(false);
    let compiled = compile();
    ARE_CHECKED.set(before);
    compiled
}

pub fn are_constants_checked() -> bool {
    ARE_CHECKED.get()
}

impl Builtin {
    /// Checks a call. `args` has the value of each argument that is constant, and `None` for the others.
    pub fn check_constants(&self, args: &[Option<&Value>]) -> Result<()> {
        if self.names[0] == "map" {
            collections::check_pairs(args.len())?;
        }
        for (position, arg) in args.iter().enumerate() {
            if let Some(value) = arg.filter(|value| !value.is_null()) {
                self.check_kind(position, value)?;
                self.check_value(position, value)?;
            }
        }
        Ok(())
    }

    /// Converts a constant argument as the function would, and discards the result.
    fn check_value(&self, position: usize, value: &Value) -> Result<()> {
        match (self.names[0], position) {
            (name, _) if name == "from_unixtime" || self.parameter_kinds(position) == TIME_LIKE => {
                value.to_time()?;
            }
            ("format_timestamp", 1) => time_format::check_for_formatting(value.as_str()?)?,
            ("parse_timestamp" | "parse_date" | "stringtotimestamp", 1) => {
                time_format::check_for_parsing(value.as_str()?)?;
            }
            ("format_timestamp" | "parse_timestamp" | "stringtotimestamp", 2)
            | ("convert_tz", 1 | 2) => {
                time_format::zone(value.as_str()?)?;
            }
            ("geo_distance", 4) => {
                math::earth_radius(value.as_str()?)?;
            }
            ("round" | "trunc", 1) => {
                math::decimal_places(value)?;
            }
            ("split_part", 2) => {
                text::part_number(value)?;
            }
            ("lpad" | "rpad", 1) => {
                text::pad_width(value)?;
            }
            ("array_sort", 1) => {
                collections::is_descending(value.as_str()?)?;
            }
            ("generate_series", 2) => {
                collections::series_step(value)?;
            }
            ("map", _) if position.is_multiple_of(2) => {
                value.as_str()?;
            }
            ("extractjsonfield", 1) => {
                json_text::follow_path(None, value.as_str()?)?;
            }
            ("generate_series", _)
            | ("substring" | "slice", 1 | 2)
            | ("left" | "right" | "timestampadd" | "timestampsub", 1)
            | ("mask_left" | "mask_right" | "mask_keep_left" | "mask_keep_right", 1) => {
                value.to_i64()?;
            }
            _ => {}
        }
        Ok(())
    }
}
