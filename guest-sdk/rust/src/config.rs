//! The step's `config` table, for functions that have no context.

use std::any::Any;
use std::cell::RefCell;

use serde::de::DeserializeOwned;

use crate::{Result, bindings, json};

thread_local! {
    /// One for each type asked for. The table never changes, so they last as long as the instance.
    static DECODED: RefCell<Vec<&'static dyn Any>> = const { RefCell::new(Vec::new()) };
}

/// The `config` table of the step that calls an aggregator or a scalar function.
///
/// It is decoded once, so this is cheap enough to call for every value. Fails if the table does not
/// fit `C`. A processor has [`Context::config`](crate::Context::config), which finds that out
/// before the first record.
///
/// ```
/// #[derive(serde::Deserialize)]
/// struct Config {
///     rate: f64,
/// }
///
/// fn in_euros(dollars: f64) -> weir_sdk::Result<f64> {
///     Ok(dollars * weir_sdk::config::<Config>()?.rate)
/// }
///
/// weir_sdk::export! { scalar "in-euros" => in_euros }
/// # fn main() {}
/// ```
pub fn config<C: DeserializeOwned + 'static>() -> Result<&'static C> {
    let known = DECODED.with_borrow(|all| all.iter().find_map(|&config| config.downcast_ref()));
    if let Some(config) = known {
        return Ok(config);
    }
    let config: &C = Box::leak(Box::new(json::decode_config(&bindings::config::json())?));
    DECODED.with_borrow_mut(|all| all.push(config));
    Ok(config)
}
