//! What a tenant may use on one node, and what it has used.
//!
//! `limits` holds the [`Quotas`] that the administrator sets. `account` meters a tenant against them.
//! `app_context` ties one application to its tenant's [`Account`], and carries a server's request to [`Drain`].

mod account;
mod app_context;
mod limits;
#[cfg(test)]
mod tests;

pub use account::{Account, Metered, Reservation};
pub use app_context::{AppContext, Drain};
pub use limits::{OverQuota, Quotas};
