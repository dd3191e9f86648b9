//! What a user implements to fold the values of a group.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;

/// An accumulator, which a step's `aggregate` calls by the name that [`export!`](crate::export!)
/// gives it. The host groups, windows and stores; each group or window starts from [`Default`].
///
/// Between any two values the accumulator may be stored as JSON, so all of it must survive that:
/// no skipped fields, and no float that is infinite or NaN.
///
/// ```
/// use serde::{Deserialize, Serialize};
/// use weir_sdk::{Aggregator, Result};
///
/// #[derive(Default, Serialize, Deserialize)]
/// struct Longest(String);
///
/// impl Aggregator for Longest {
///     type Value = String;
///
///     fn add(&mut self, word: String) -> Result {
///         if word.len() > self.0.len() {
///             self.0 = word;
///         }
///         Ok(())
///     }
///
///     fn finish(&self) -> Result<impl Serialize> {
///         Ok(&self.0)
///     }
/// }
///
/// weir_sdk::export! { aggregator "longest" => Longest }
/// # fn main() {}
/// ```
///
/// Implement [`Merge`] or [`Retract`] too where the step needs them. `export!` finds them itself.
pub trait Aggregator: Default + Serialize + DeserializeOwned + 'static {
    /// The call's argument, or a tuple of its arguments. Use an `Option` for one that can be null.
    type Value: DeserializeOwned;

    /// Adds a value. Values come in the order they arrive, which need not be that of their times.
    fn add(&mut self, value: Self::Value) -> Result;

    /// The result so far, which becomes the column's value. More values may follow.
    fn finish(&self) -> Result<impl Serialize>;
}

/// An aggregator whose accumulators can be combined, as when a record joins two sessions.
///
/// ```
/// # use weir_sdk::{Aggregator, Merge, Result};
/// # #[derive(Default, serde::Serialize, serde::Deserialize)]
/// # struct Total(i64);
/// # impl Aggregator for Total {
/// #     type Value = i64;
/// #     fn add(&mut self, value: i64) -> Result { self.0 += value; Ok(()) }
/// #     fn finish(&self) -> Result<impl serde::Serialize> { Ok(self.0) }
/// # }
/// impl Merge for Total {
///     fn merge(&mut self, later: Self) -> Result {
///         self.0 += later.0;
///         Ok(())
///     }
/// }
/// ```
pub trait Merge: Aggregator {
    /// Adds all that is in `later`. Either side may have had no value yet.
    fn merge(&mut self, later: Self) -> Result;
}

/// An aggregator that can take a value back, as when a row of a table changes or is deleted.
///
/// ```
/// # use weir_sdk::{Aggregator, Result, Retract};
/// # #[derive(Default, serde::Serialize, serde::Deserialize)]
/// # struct Total(i64);
/// # impl Aggregator for Total {
/// #     type Value = i64;
/// #     fn add(&mut self, value: i64) -> Result { self.0 += value; Ok(()) }
/// #     fn finish(&self) -> Result<impl serde::Serialize> { Ok(self.0) }
/// # }
/// impl Retract for Total {
///     fn retract(&mut self, value: i64) -> Result {
///         self.0 -= value;
///         Ok(())
///     }
/// }
/// ```
pub trait Retract: Aggregator {
    /// Undoes the [`add`](Aggregator::add) of this value, which need not be the latest.
    fn retract(&mut self, value: Self::Value) -> Result;
}
