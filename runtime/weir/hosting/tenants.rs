//! Makes and changes tenants, their tokens and their topics.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result, ensure};
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use subtle::ConstantTimeEq;

use weir_log::Purpose;
use weir_model::record::time;
use weir_plan::{AppVersion, DEFAULT_TENANT};
use weir_sandbox::digest;

use super::catalog::Change;
use super::rights::{Grant, Role, Settings, Token};
use super::{AppId, Denial, Host, Tenant};

const MAX_TOKENS: usize = 200;

/// A new secret of 256 bits.
pub fn new_secret() -> Result<String> {
    let mut bytes = [0; 32];
    openssl::rand::rand_bytes(&mut bytes)?;
    Ok(format!("weir_{}", hex::encode(bytes)))
}

impl Host {
    /// With `is_new`, there must be no tenant of that name, unless it has just these settings.
    pub fn set_tenant(
        &self,
        name: &str,
        by: &str,
        settings: &Settings,
        is_new: bool,
    ) -> Result<()> {
        // With no `.` or `_`, no tenant's topics can pass for another's.
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-';
        let message =
            format!("{name:?} cannot name a tenant: use 1 to 32 ASCII letters, digits or `-`");
        ensure!(
            (1..=32).contains(&name.len()) && name.chars().all(is_allowed),
            Denial::Invalid(message)
        );
        settings.check()?;
        self.registry.change((name, by), |tenant| {
            if is_new {
                let message =
                    format!("tenant `{name}` exists; change it with `weir tenant update`");
                ensure!(!tenant.exists || tenant.settings == *settings, Denial::Conflict(message));
            } else {
                tenant.check_exists()?;
            }
            Ok((Some(Change::Settings(settings.clone())), ()))
        })
    }

    pub fn delete_tenant(&self, name: &str, by: &str) -> Result<()> {
        self.registry.change((name, by), |tenant| {
            tenant.check_exists()?;
            ensure!(
                name != DEFAULT_TENANT,
                Denial::Conflict(format!("tenant `{name}` is always there"))
            );
            let message = format!(
                "tenant `{name}` has {} application(s); delete them first",
                tenant.apps.len()
            );
            ensure!(tenant.apps.is_empty(), Denial::Conflict(message));
            Ok((Some(Change::DeleteTenant), ()))
        })
    }

    /// Returns the token itself too, which is kept nowhere.
    pub fn create_token(&self, name: &str, by: &str, role: Role) -> Result<(String, Token)> {
        let secret = new_secret()?;
        let digest = digest(secret.as_bytes());
        let token = Token { id: digest[..12].to_owned(), role, created_at: time::now() };
        self.registry.change((name, by), |tenant| {
            tenant.check_exists()?;
            let message = format!("a tenant may have {MAX_TOKENS} tokens; revoke some");
            ensure!(tenant.tokens.len() < MAX_TOKENS, Denial::Conflict(message));
            Ok((Some(Change::Token { digest: digest.clone(), token: token.clone() }), ()))
        })?;
        Ok((secret, token))
    }

    pub fn revoke_token(&self, name: &str, by: &str, id: &str) -> Result<()> {
        self.registry.change((name, by), |tenant| {
            let found = tenant.tokens.iter().find(|(_, token)| token.id == id);
            let missing = || {
                Denial::Missing(format!(
                    "tenant `{name}` has no such token; `weir token list` shows their ids"
                ))
            };
            Ok((Some(Change::Revoke { digest: found.ok_or_else(missing)?.0.clone() }), ()))
        })
    }

    /// The id that a token has, if it is one.
    pub fn token_id(secret: &str) -> String {
        digest(secret.as_bytes())[..12].to_owned()
    }

    pub fn authenticate(&self, secret: &str) -> Option<Grant> {
        if let ["peer", tenant, app, _] = Vec::from_iter(secret.splitn(4, '.'))[..] {
            let id = AppId { tenant: tenant.to_owned(), name: app.to_owned() };
            let is_right =
                bool::from(self.peer_token(&id).ok()?.as_bytes().ct_eq(secret.as_bytes()));
            let AppId { tenant, name } = id;
            return is_right.then(|| Grant {
                tenant,
                role: Role::ReadOnly,
                id: "peer".into(),
                app: Some(name),
            });
        }
        let digest = digest(secret.as_bytes());
        self.registry.catalog().tenants().find_map(|tenant| {
            let Token { id, role, .. } = tenant.tokens.get(&digest)?.clone();
            Some(Grant { tenant: tenant.name.clone(), role, id, app: None })
        })
    }

    /// What one node shows another to ask about an application, and nothing else.
    pub fn peer_token(&self, id: &AppId) -> Result<String> {
        let secret = self.registry.catalog().secret.clone().context("the cluster has no secret")?;
        let (key, claim) =
            (PKey::hmac(secret.as_bytes())?, format!("peer.{}.{}", id.tenant, id.name));
        let proof =
            Signer::new(MessageDigest::sha256(), &key)?.sign_oneshot_to_vec(claim.as_bytes())?;
        Ok(format!("{claim}.{}", hex::encode(proof)))
    }

    pub(super) fn provide_secret(&self) -> Result<()> {
        self.registry.change(("", "weir"), |cluster| {
            Ok(((cluster.revision == 0).then(new_secret).transpose()?.map(Change::Secret), ()))
        })
    }

    /// Returns false if it exists. The tenant must have the right to write it.
    pub fn create_topic(
        &self,
        (tenant, by): (&str, &str),
        name: &str,
        partitions: u32,
        purpose: Purpose,
    ) -> Result<bool> {
        if self.node.log.identify(name)?.is_some() {
            return Ok(false);
        }
        self.registry.change((tenant, by), |tenant| {
            self.check_partitions(tenant, &[(name.to_owned(), partitions)].into(), ("", 0))?;
            Ok((Some(Change::Topic { name: name.to_owned(), partitions }), ()))
        })?;
        self.node.log.create(name, partitions, purpose)
    }

    /// Whether a tenant may have more state start afresh. What that leaves behind is deleted only once
    /// every task has moved on, and may take up as much again as its quota until then.
    pub(super) fn check_leftovers(&self, tenant: &Tenant, footprint: u64) -> Result<()> {
        let prefix = AppVersion::new(&tenant.name, 0, 0).group("");
        let own = self.node.log.topics()?.into_iter().filter(|(name, _)| name.starts_with(&prefix));
        let total = footprint + own.map(|(_, partitions)| u64::from(partitions)).sum::<u64>();
        let message = "too many topics of earlier resets are still to be deleted; have their applications run, or delete them";
        ensure!(total / 2 <= tenant.settings.quotas.partitions, Denial::Conflict(message.into()));
        Ok(())
    }

    /// Whether a tenant has room for more topics, and for one application with so many partitions.
    pub(super) fn check_partitions(
        &self,
        tenant: &Tenant,
        topics: &BTreeMap<String, u32>,
        (app, footprint): (&str, u64),
    ) -> Result<()> {
        let others = tenant.apps.iter().filter(|(name, _)| *name != app);
        let internal = footprint + others.map(|(_, app)| app.current.footprint).sum::<u64>();
        let total = |exists: &dyn Fn(&str) -> bool| {
            let old = tenant
                .topics
                .iter()
                .filter(|(name, _)| !topics.contains_key(*name) && exists(name));
            internal + old.chain(topics).map(|(_, &partitions)| u64::from(partitions)).sum::<u64>()
        };
        let most = tenant.settings.quotas.partitions;
        if total(&|_| true) > most {
            let existing =
                HashSet::<String>::from_iter(self.node.log.topics()?.into_iter().map(|it| it.0));
            let total = total(&|name| existing.contains(name));
            let message = format!(
                "tenant `{}` would have {total} partitions, over its quota of {most}",
                tenant.name
            );
            ensure!(total <= most, Denial::Forbidden(message));
        }
        Ok(())
    }
}
