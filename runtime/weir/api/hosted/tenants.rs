//! The routes of tenants and their tokens. The gate has seen to it that a tenant's token names only
//! that tenant.

use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use weir_model::quota::Metered;

use super::Answer;
use super::gate::Admitted;
use crate::api::routes::Problem;
use crate::hosting::{Host, Role, Settings, Tenant, Token};

#[derive(Serialize, Deserialize, ToSchema)]
pub struct TenantReport {
    pub name: String,
    pub settings: Settings,
    pub applications: usize,
    /// On the node that was asked.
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
    /// `deploy` by default.
    pub role: Option<Role>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct NewToken {
    /// It is shown this once.
    pub token: String,
    #[serde(flatten)]
    pub kept: Token,
}

/// What a token is good for.
#[derive(Serialize, ToSchema)]
pub struct Caller {
    pub tenant: String,
    pub role: Role,
}

/// The tenant that the request acts for, and the role of its token.
#[utoipa::path(get, path = "/v1/token", responses((status = OK, body = Caller)))]
pub(super) async fn caller(Extension(call): Admitted) -> Json<Caller> {
    Json(Caller { tenant: call.grant.tenant, role: call.grant.role })
}

fn report(host: &Host, tenant: &Tenant) -> TenantReport {
    TenantReport {
        name: tenant.name.clone(),
        settings: tenant.settings.clone(),
        applications: tenant.apps.len(),
        usage: host.seat(&tenant.name).account.metered(),
    }
}

/// Every tenant for the operator, and else the token's own.
#[utoipa::path(get, path = "/v1/tenants", operation_id = "list_tenants", responses((status = OK, body = [TenantReport])))]
pub(super) async fn list(Extension(call): Admitted) -> Answer<Vec<TenantReport>> {
    call.work(|call, host| {
        let tenants = host
            .tenants()
            .into_iter()
            .filter(|it| call.is_operator || it.name == call.grant.tenant);
        Ok(tenants.map(|tenant| report(host, &tenant)).collect())
    })
    .await
}

/// Makes a tenant. For the operator.
#[utoipa::path(post, path = "/v1/tenants", operation_id = "create_tenant", request_body = NewTenant, responses(
    (status = OK),
    (status = CONFLICT, body = Problem, description = "It exists, with other settings"),
))]
pub(super) async fn create(Extension(call): Admitted) -> Answer<()> {
    call.check_operator()?;
    let NewTenant { name, settings } = call.body()?;
    call.work(move |call, host| Ok(host.set_tenant(&name, &call.grant.id, &settings, true)?)).await
}

/// A tenant's patterns, quotas and usage.
#[utoipa::path(get, path = "/v1/tenants/{tenant}", params(("tenant" = String, Path)), responses(
    (status = OK, body = TenantReport),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn show(Extension(call): Admitted) -> Answer<TenantReport> {
    call.work(|call, host| Ok(report(host, &*host.tenant(call.name("tenant"))?))).await
}

/// Replaces a tenant's patterns and quotas, for its running applications too. For the operator.
#[utoipa::path(put, path = "/v1/tenants/{tenant}", params(("tenant" = String, Path)), request_body = Settings, responses(
    (status = OK),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn update(Extension(call): Admitted) -> Answer<()> {
    call.check_operator()?;
    call.work(|call, host| {
        Ok(host.set_tenant(call.name("tenant"), &call.grant.id, &call.body()?, false)?)
    })
    .await
}

/// Deletes a tenant and its tokens. For the operator.
#[utoipa::path(delete, path = "/v1/tenants/{tenant}", operation_id = "delete_tenant", params(("tenant" = String, Path)), responses(
    (status = OK),
    (status = CONFLICT, body = Problem, description = "It has applications"),
))]
pub(super) async fn delete(Extension(call): Admitted) -> Answer<()> {
    call.check_operator()?;
    call.work(|call, host| Ok(host.delete_tenant(call.name("tenant"), &call.grant.id)?)).await
}

/// A tenant's tokens, the oldest first. For its admins.
#[utoipa::path(get, path = "/v1/tenants/{tenant}/tokens", params(("tenant" = String, Path)), responses((status = OK, body = [Token])))]
pub(super) async fn tokens(Extension(call): Admitted) -> Answer<Vec<Token>> {
    call.check_admin()?;
    call.work(|call, host| {
        let mut tokens = Vec::from_iter(host.tenant(call.name("tenant"))?.tokens.values().cloned());
        tokens.sort_by_key(|token| token.created_at);
        Ok(tokens)
    })
    .await
}

/// Makes a token. For the tenant's admins.
#[utoipa::path(post, path = "/v1/tenants/{tenant}/tokens", params(("tenant" = String, Path)), request_body = TokenRequest, responses((status = OK, body = NewToken)))]
pub(super) async fn create_token(Extension(call): Admitted) -> Answer<NewToken> {
    call.check_admin()?;
    call.work(|call, host| {
        let role = call.body::<TokenRequest>()?.role.unwrap_or(Role::Deploy);
        let (token, kept) = host.create_token(call.name("tenant"), &call.grant.id, role)?;
        Ok(NewToken { token, kept })
    })
    .await
}

/// Revokes a token. For the tenant's admins.
#[utoipa::path(delete, path = "/v1/tenants/{tenant}/tokens/{id}", params(("tenant" = String, Path), ("id" = String, Path)), responses(
    (status = OK),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn revoke_token(Extension(call): Admitted) -> Answer<()> {
    call.check_admin()?;
    call.work(|call, host| {
        Ok(host.revoke_token(call.name("tenant"), &call.grant.id, call.name("id"))?)
    })
    .await
}
