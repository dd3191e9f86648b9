//! `weir token`: creates, lists and revokes tenants' tokens.

use anyhow::{Result, bail};
use axum::http::Method;
use clap::{Args, Subcommand};

use super::remote::RemoteFlags;
use super::report::{self, format_time};
use super::terminal;
use super::usage::UsageError;
use crate::api::Client;
use crate::api::hosted::tenants::{NewToken, TenantReport, TokenRequest};
use crate::hosting::{self, Host, Role};

#[derive(Subcommand)]
pub enum TokenCommand {
    /// Print a new token. Only its digest is kept, so it cannot be shown again
    Create {
        /// What the token may do
        #[arg(long, default_value = "deploy")]
        role: Role,
        #[command(flatten)]
        owner: TokenFlags,
    },
    /// List a tenant's tokens
    List(TokenFlags),
    /// Revoke a token, on every node
    Revoke {
        /// The token's id, or the token itself
        token: String,
        #[command(flatten)]
        owner: TokenFlags,
    },
}

#[derive(Args)]
pub struct TokenFlags {
    /// Report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: RemoteFlags,
}

impl TokenCommand {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Create { role, owner } => {
                let client = owner.remote.client()?;
                let request = TokenRequest { role: Some(role) };
                let [tenant] = &owner.tenants(&client)?[..] else {
                    bail!(UsageError("name its tenant with --tenant".into()))
                };
                let created: NewToken =
                    client.send(Method::POST, &["tenants", tenant, "tokens"], &request)?;
                report::print(&created, owner.json, |created| created.token.clone())
            }
            Self::List(owner) => {
                report::print(&owner.tokens(&owner.remote.client()?)?, owner.json, |tokens| {
                    let rows = tokens.iter().map(|ListedToken { tenant, token }| {
                        [
                            token.id.clone(),
                            tenant.clone(),
                            token.role.to_string(),
                            format_time(token.created_at),
                        ]
                    });
                    report::table(["ID", "TENANT", "ROLE", "CREATED"], rows)
                })
            }
            Self::Revoke { token, owner } => {
                let client = owner.remote.client()?;
                // The argument is either a token, from which its id follows, or the id itself.
                let ids = [Host::token_id(&token), token];
                let Some(ListedToken { tenant, token }) = owner
                    .tokens(&client)?
                    .into_iter()
                    .find(|listed| ids.contains(&listed.token.id))
                else {
                    bail!("there is no such token; `weir token list` shows their ids")
                };
                client.send::<()>(
                    Method::DELETE,
                    &["tenants", &tenant, "tokens", &token.id],
                    &(),
                )?;
                terminal::print_message(format_args!(
                    "token {} of tenant {tenant} revoked",
                    token.id
                ));
                Ok(())
            }
        }
    }
}

#[derive(serde::Serialize)]
struct ListedToken {
    tenant: String,
    #[serde(flatten)]
    token: hosting::Token,
}

impl TokenFlags {
    /// Returns the tenant that `--tenant` names, or else every tenant that the caller can see.
    fn tenants(&self, client: &Client) -> Result<Vec<String>> {
        if let Some(named) = &self.remote.tenant {
            return Ok(vec![named.clone()]);
        }
        let tenants: Vec<TenantReport> = client.get(&["tenants"], ())?;
        Ok(tenants.into_iter().map(|tenant| tenant.name).collect())
    }

    fn tokens(&self, client: &Client) -> Result<Vec<ListedToken>> {
        let mut listed = Vec::new();
        for tenant in self.tenants(client)? {
            let tokens: Vec<hosting::Token> = client.get(&["tenants", &tenant, "tokens"], ())?;
            listed.extend(
                tokens.into_iter().map(|token| ListedToken { tenant: tenant.clone(), token }),
            );
        }
        Ok(listed)
    }
}
