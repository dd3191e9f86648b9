//! The routes of tenants and their tokens. The middleware has checked that a request with a tenant's token names
//! only that tenant.

use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use weir_model::quota::Metered;

use super::request::{Admitted, Answer, run_blocking};
use crate::api::error::Problem;
use crate::hosting::{Host, Role, Settings, Tenant, Token};

#[derive(Serialize, Deserialize, ToSchema)]
pub struct TenantReport {
    pub name: String,
    pub settings: Settings,
    pub applications: usize,
    /// The tenant's usage on the node that was asked.
    pub usage: Metered,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTenant {
    pub name: String,
    #[serde(default)]
    pub settings: Settings,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    /// The token's role: `deploy` by default.
    pub role: Option<Role>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct NewToken {
    /// The token's secret. It is shown only this once.
    pub token: String,
    #[serde(flatten)]
    pub kept: Token,
}

/// The tenant and the role of a token.
#[derive(Serialize, ToSchema)]
pub struct Caller {
    pub tenant: String,
    pub role: Role,
}

/// The tenant that the request acts for, and the role of its token.
#[utoipa::path(get, path = "/v1/token", responses((status = OK, body = Caller)))]
pub(super) async fn caller(Extension(request): Admitted) -> Json<Caller> {
    Json(Caller { tenant: request.grant.tenant, role: request.grant.role })
}

fn report(host: &Host, tenant: &Tenant) -> TenantReport {
    TenantReport {
        name: tenant.name.clone(),
        settings: tenant.settings.clone(),
        applications: tenant.apps.len(),
        usage: host.tenant_state(&tenant.name).account.usage(),
    }
}

/// The tenants. The administrator gets all of them, and a tenant's token gets its own.
#[utoipa::path(get, path = "/v1/tenants", operation_id = "list_tenants", responses((status = OK, body = [TenantReport])))]
pub(super) async fn list(Extension(request): Admitted) -> Answer<Vec<TenantReport>> {
    run_blocking(request, |request, host| {
        let tenants = host
            .tenants()
            .into_iter()
            .filter(|it| request.is_administrator || it.name == request.grant.tenant);
        Ok(tenants.map(|tenant| report(host, &tenant)).collect())
    })
    .await
}

/// Creates a tenant. Only the administrator may.
#[utoipa::path(post, path = "/v1/tenants", operation_id = "create_tenant", request_body = NewTenant, responses(
    (status = OK),
    (status = CONFLICT, body = Problem, description = "It exists, with other settings"),
))]
pub(super) async fn create(Extension(request): Admitted) -> Answer<()> {
    request.check_administrator()?;
    let NewTenant { name, settings } = request.body()?;
    run_blocking(request, move |request, host| {
        Ok(host.set_tenant(&name, &request.grant.id, &settings, true)?)
    })
    .await
}

/// A tenant's patterns, quotas and usage.
#[utoipa::path(get, path = "/v1/tenants/{tenant}", params(("tenant" = String, Path)), responses(
    (status = OK, body = TenantReport),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn show(Extension(request): Admitted) -> Answer<TenantReport> {
    run_blocking(request, |request, host| {
        Ok(report(host, &*host.tenant(request.path_param("tenant"))?))
    })
    .await
}

/// Replaces a tenant's patterns and quotas, for its running applications too. Only the administrator may.
#[utoipa::path(put, path = "/v1/tenants/{tenant}", params(("tenant" = String, Path)), request_body = Settings, responses(
    (status = OK),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn update(Extension(request): Admitted) -> Answer<()> {
    request.check_administrator()?;
    run_blocking(request, |request, host| {
        Ok(host.set_tenant(
            request.path_param("tenant"),
            &request.grant.id,
            &request.body()?,
            false,
        )?)
    })
    .await
}

/// Deletes a tenant and its tokens. Only the administrator may.
#[utoipa::path(delete, path = "/v1/tenants/{tenant}", operation_id = "delete_tenant", params(("tenant" = String, Path)), responses(
    (status = OK),
    (status = CONFLICT, body = Problem, description = "It has applications"),
))]
pub(super) async fn delete(Extension(request): Admitted) -> Answer<()> {
    request.check_administrator()?;
    run_blocking(request, |request, host| {
        Ok(host.delete_tenant(request.path_param("tenant"), &request.grant.id)?)
    })
    .await
}

/// A tenant's tokens, the oldest first. This needs the role `admin`.
#[utoipa::path(get, path = "/v1/tenants/{tenant}/tokens", params(("tenant" = String, Path)), responses((status = OK, body = [Token])))]
pub(super) async fn tokens(Extension(request): Admitted) -> Answer<Vec<Token>> {
    request.check_admin_role()?;
    run_blocking(request, |request, host| {
        let mut tokens =
            Vec::from_iter(host.tenant(request.path_param("tenant"))?.tokens.values().cloned());
        tokens.sort_by_key(|token| token.created_at);
        Ok(tokens)
    })
    .await
}

/// Creates a token. This needs the role `admin`.
#[utoipa::path(post, path = "/v1/tenants/{tenant}/tokens", params(("tenant" = String, Path)), request_body = TokenRequest, responses((status = OK, body = NewToken)))]
pub(super) async fn create_token(Extension(request): Admitted) -> Answer<NewToken> {
    request.check_admin_role()?;
    run_blocking(request, |request, host| {
        let role = request.body::<TokenRequest>()?.role.unwrap_or(Role::Deploy);
        let (token, kept) =
            host.create_token(request.path_param("tenant"), &request.grant.id, role)?;
        Ok(NewToken { token, kept })
    })
    .await
}

/// Revokes a token. This needs the role `admin`.
#[utoipa::path(delete, path = "/v1/tenants/{tenant}/tokens/{id}", params(("tenant" = String, Path), ("id" = String, Path)), responses(
    (status = OK),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn revoke_token(Extension(request): Admitted) -> Answer<()> {
    request.check_admin_role()?;
    run_blocking(request, |request, host| {
        Ok(host.revoke_token(
            request.path_param("tenant"),
            &request.grant.id,
            request.path_param("id"),
        )?)
    })
    .await
}
