//! `weir token`.

use anyhow::{Result, bail};
use axum::http::Method;
use clap::{Args, Subcommand};

use super::remote::Remote;
use super::report::{self, moment};
use super::{Usage, terminal};
use crate::api::Client;
use crate::api::hosted::tenants::{NewToken, TenantReport, TokenRequest};
use crate::hosting::{self, Host, Role};

#[derive(Subcommand)]
pub enum Token {
    /// Print a new token. Only its digest is kept, so it cannot be shown again
    Create {
        /// What it may do
        #[arg(long, default_value = "deploy")]
        role: Role,
        #[command(flatten)]
        owner: Owner,
    },
    /// List a tenant's tokens
    List(Owner),
    /// Revoke a token, on every node
    Revoke {
        /// Its id, or the token itself
        token: String,
        #[command(flatten)]
        owner: Owner,
    },
}

#[derive(Args)]
pub struct Owner {
    /// Report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Token {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Create { role, owner } => {
                let (client, asked) = (owner.remote.client()?, TokenRequest { role: Some(role) });
                let [tenant] = &owner.tenants(&client)?[..] else {
                    bail!(Usage("name its tenant with --tenant".into()))
                };
                let made: NewToken =
                    client.send(Method::POST, &["tenants", tenant, "tokens"], &asked)?;
                report::print(&made, owner.json, |made| made.token.clone())
            }
            Self::List(owner) => {
                report::print(&owner.tokens(&owner.remote.client()?)?, owner.json, |tokens| {
                    let rows = tokens.iter().map(|Listed { tenant, token }| {
                        [
                            token.id.clone(),
                            tenant.clone(),
                            token.role.to_string(),
                            moment(token.created_at),
                        ]
                    });
                    report::table(["ID", "TENANT", "ROLE", "CREATED"], rows)
                })
            }
            Self::Revoke { token, owner } => {
                let client = owner.remote.client()?;
                let ids = [Host::token_id(&token), token];
                let Some(Listed { tenant, token }) =
                    owner.tokens(&client)?.into_iter().find(|it| ids.contains(&it.token.id))
                else {
                    bail!("there is no such token; `weir token list` shows their ids")
                };
                client.send::<()>(
                    Method::DELETE,
                    &["tenants", &tenant, "tokens", &token.id],
                    &(),
                )?;
                terminal::say(format_args!("token {} of tenant {tenant} revoked", token.id));
                Ok(())
            }
        }
    }
}

#[derive(serde::Serialize)]
struct Listed {
    tenant: String,
    #[serde(flatten)]
    token: hosting::Token,
}

impl Owner {
    /// The one that is named, or else all that the caller can see.
    fn tenants(&self, client: &Client) -> Result<Vec<String>> {
        let all = || {
            Ok(client
                .get::<Vec<TenantReport>>(&["tenants"], ())?
                .into_iter()
                .map(|it| it.name)
                .collect())
        };
        self.remote.tenant.clone().map_or_else(all, |named| Ok(vec![named]))
    }

    fn tokens(&self, client: &Client) -> Result<Vec<Listed>> {
        let mut listed = Vec::new();
        for tenant in self.tenants(client)? {
            let tokens: Vec<hosting::Token> = client.get(&["tenants", &tenant, "tokens"], ())?;
            listed.extend(tokens.into_iter().map(|token| Listed { tenant: tenant.clone(), token }));
        }
        Ok(listed)
    }
}
