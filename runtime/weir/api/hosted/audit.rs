//! The route that reads this node's audit log.

use axum::Extension;
use serde::Deserialize;
use utoipa::IntoParams;

use super::request::{Admitted, Answer, run_blocking};
use crate::hosting::ADMINISTRATOR_ID;

pub use super::audit_log::AuditEntry;

const DEFAULT_ENTRIES: usize = 100;
const MAX_ENTRIES: usize = 10_000;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct AuditQuery {
    /// The most entries to return: 100 by default, and at most 10,000.
    limit: Option<usize>,
}

/// The latest entries of this node's audit log. The administrator gets all, and a tenant's admin its own.
#[utoipa::path(get, path = "/v1/audit", params(AuditQuery), responses((status = OK, body = [AuditEntry])))]
pub(super) async fn entries(Extension(request): Admitted) -> Answer<Vec<AuditEntry>> {
    request.check_admin_role()?;
    run_blocking(request, |request, _| {
        let count =
            request.query::<AuditQuery>()?.limit.unwrap_or(DEFAULT_ENTRIES).min(MAX_ENTRIES);
        // The administrator's changes to other tenants are logged under the tenant `default`, whose own
        // admins must not see them.
        let is_own = |entry: &AuditEntry| {
            entry.tenant.as_ref() == Some(&request.grant.tenant)
                && !(entry.by.as_deref() == Some(ADMINISTRATOR_ID)
                    && entry.path.starts_with("/v1/tenants"))
        };
        Ok(request.state.audit_log.tail(count, |entry| request.is_administrator || is_own(entry)))
    })
    .await
}
