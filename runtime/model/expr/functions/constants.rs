//! Refuses a call whose constant arguments would fail it whatever the other arguments are.

use std::cell::Cell;

use anyhow::Result;

use super::{Builtin, collections, documents, layout, math, text};
use crate::expr::Value;
use crate::expr::kinds::MOMENT;

thread_local! {
    static ARE_CHECKED: Cell<bool> = const { Cell::new(true) };
}

/// Compiles expressions that were accepted once. They must still open, if only to be replaced.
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
    /// `args` has the value of each argument that is constant.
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

    fn check_value(&self, position: usize, value: &Value) -> Result<()> {
        match (self.names[0], position) {
            _ if self.takes(position) == MOMENT => value.to_time().map(drop),
            ("from_unixtime", _) => value.to_time().map(drop),
            ("format_timestamp", 1) => layout::check(value.as_str()?),
            ("parse_timestamp" | "parse_date" | "stringtotimestamp", 1) => {
                layout::check_for_parsing(value.as_str()?)
            }
            ("format_timestamp" | "parse_timestamp" | "stringtotimestamp", 2)
            | ("convert_tz", 1 | 2) => layout::zone(value.as_str()?).map(drop),
            ("geo_distance", 4) => math::earth_radius(value.as_str()?).map(drop),
            ("round" | "trunc", 1) => math::places(value).map(drop),
            ("split_part", 2) => text::part_number(value).map(drop),
            ("lpad" | "rpad", 1) => text::width(value).map(drop),
            ("array_sort", 1) => collections::is_descending(value.as_str()?).map(drop),
            ("generate_series", 2) => collections::step(value).map(drop),
            ("map", _) if position.is_multiple_of(2) => value.as_str().map(drop),
            ("extractjsonfield", 1) => documents::follow(None, value.as_str()?).map(drop),
            ("generate_series", _)
            | ("substring" | "slice", 1 | 2)
            | ("left" | "right" | "timestampadd" | "timestampsub", 1)
            | ("mask_left" | "mask_right" | "mask_keep_left" | "mask_keep_right", 1) => {
                value.to_i64().map(drop)
            }
            _ => Ok(()),
        }
    }
}
