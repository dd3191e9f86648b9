//! The error for a request that is turned down.

/// Why a request is turned down, when the node is not at fault. The API gives each variant an HTTP status.
#[derive(Debug, thiserror::Error)]
pub enum Denial {
    /// The request is malformed.
    #[error("{0}")]
    Invalid(String),
    /// The request is beyond the tenant's rights or quotas.
    #[error("{0}")]
    Forbidden(String),
    /// The request names something that does not exist.
    #[error("{0}")]
    Missing(String),
    /// The request conflicts with the present state of the tenant or of the application.
    #[error("{0}")]
    Conflict(String),
    /// Nothing was done, and the request may be sent again in a moment.
    #[error("{0}")]
    Busy(String),
}
