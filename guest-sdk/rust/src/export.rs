//! How a crate names its processors.

use serde::de::DeserializeOwned;

use crate::Result;
use crate::instance::{Handler, Instance, OnRecord, OnTimer};

/// Exports processors under the names that a manifest's `process` calls them by. Use it once in a
/// crate.
///
/// A processor that sets timers names the function that handles them. The two share one type of
/// config.
///
/// ```
/// use weir_sdk::{Context, Record, Result, Timer};
///
/// fn copy(record: Record, cx: &Context) -> Result {
///     cx.emit(record);
///     Ok(())
/// }
///
/// fn remind(record: Record, cx: &Context) -> Result {
///     cx.event_timers().set(record.timestamp() + 60_000);
///     Ok(())
/// }
///
/// fn ring(timer: Timer, cx: &Context) -> Result {
///     cx.emit(timer.record().with_value("a minute has passed"));
///     Ok(())
/// }
///
/// weir_sdk::export! {
///     "copy" => copy,
///     "remind-later" => remind { on_timer: ring },
/// }
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! export {
    ($($name:literal => $on_record:path $({ on_timer: $on_timer:path $(,)? })?),+ $(,)?) => {
        #[unsafe(no_mangle)]
        fn weir_sdk_exports() -> ::std::vec::Vec<$crate::Export> {
            ::std::vec![$(
                $crate::Export::new($name, $on_record, $crate::export!(@optional $($on_timer)?))
            ),+]
        }
    };
    (@optional) => { ::std::option::Option::None };
    (@optional $on_timer:path) => { ::std::option::Option::Some($on_timer) };
}

/// One line of [`export!`], with its config type erased. Public only for that macro.
pub struct Export {
    pub(crate) name: &'static str,
    pub(crate) handles_timers: bool,
    pub(crate) open: Box<dyn FnOnce() -> Result<Box<dyn Handler>>>,
}

impl Export {
    /// Describes a processor without opening it.
    pub fn new<C: DeserializeOwned + 'static>(
        name: &'static str,
        on_record: OnRecord<C>,
        on_timer: Option<OnTimer<C>>,
    ) -> Self {
        Self {
            name,
            handles_timers: on_timer.is_some(),
            open: Box::new(move || Ok(Box::new(Instance::open(on_record, on_timer)?))),
        }
    }
}
