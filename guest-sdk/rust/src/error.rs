//! What a function returns when it fails.

/// Any error. `?` makes one from every [`std::error::Error`], and from a `&str` or a `String`.
pub type Error = Box<dyn std::error::Error>;

/// What a function returns. The user sees an error's message followed by those of its sources.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Returns an error whose message is built as by [`format!`].
///
/// ```
/// fn check(amount: f64) -> weir_sdk::Result {
///     if amount < 0.0 {
///         weir_sdk::bail!("the amount {amount} is negative");
///     }
///     Ok(())
/// }
///
/// assert_eq!(check(-1.5).unwrap_err().to_string(), "the amount -1.5 is negative");
/// ```
#[macro_export]
macro_rules! bail {
    ($($message:tt)+) => {
        return ::std::result::Result::Err(::std::format!($($message)+).into())
    };
}

pub fn describe(error: Error) -> String {
    let chain = std::iter::successors(Some(&*error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
