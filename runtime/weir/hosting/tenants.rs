//! Creates and changes tenants, their tokens and their topics, and authenticates tokens.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result, ensure};
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use subtle::ConstantTimeEq;

use weir_log::TopicPurpose;
use weir_model::record::time;
use weir_plan::{AppVersion, DEFAULT_TENANT};
use weir_sandbox::digest;

use super::catalog::{BY_WEIR, CLUSTER, Change};
use super::{AppId, Denial, Grant, Host, Role, Settings, Tenant, Token};

const MAX_TOKENS: usize = 200;
const MAX_TENANT_NAME_BYTES: usize = 32;

/// A token's id is this many characters from the start of its digest.
const TOKEN_ID_CHARS: usize = 12;

/// A new secret of 256 bits.
pub fn new_secret() -> Result<String> {
    let mut bytes = [0; 32];
    openssl::rand::rand_bytes(&mut bytes)?;
    Ok(format!("weir_{}", hex::encode(bytes)))
}

impl Host {
    /// Creates a tenant if `is_new`, and otherwise replaces its settings. Creating a tenant again with the same
    /// settings succeeds, so that the request can be retried.
    pub fn set_tenant(
        &self,
        name: &str,
        by: &str,
        settings: &Settings,
        is_new: bool,
    ) -> Result<()> {
        // A name has no `.` or `_`, so one tenant's internal topics cannot pass for another's.
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-';
        let message =
            format!("{name:?} cannot name a tenant: use 1 to 32 ASCII letters, digits or `-`");
        ensure!(
            (1..=MAX_TENANT_NAME_BYTES).contains(&name.len()) && name.chars().all(is_allowed),
            Denial::Invalid(message)
        );
        settings.check()?;
        self.control_topic.change(name, by, |tenant| {
            if is_new {
                let message =
                    format!("tenant `{name}` exists; change it with `weir tenant update`");
                ensure!(!tenant.exists || tenant.settings == *settings, Denial::Conflict(message));
            } else {
                tenant.check_exists()?;
            }
            Ok(Some(Change::Settings(settings.clone())))
        })
    }

    pub fn delete_tenant(&self, name: &str, by: &str) -> Result<()> {
        self.control_topic.change(name, by, |tenant| {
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
            Ok(Some(Change::DeleteTenant))
        })
    }

    /// Returns the token's secret, which is stored nowhere, and what the catalog keeps of the token.
    pub fn create_token(&self, name: &str, by: &str, role: Role) -> Result<(String, Token)> {
        let secret = new_secret()?;
        let digest = digest(secret.as_bytes());
        let token =
            Token { id: digest[..TOKEN_ID_CHARS].to_owned(), role, created_at: time::now() };
        self.control_topic.change(name, by, |tenant| {
            tenant.check_exists()?;
            let message = format!("a tenant may have {MAX_TOKENS} tokens; revoke some");
            ensure!(tenant.tokens.len() < MAX_TOKENS, Denial::Conflict(message));
            Ok(Some(Change::Token { digest: digest.clone(), token: token.clone() }))
        })?;
        Ok((secret, token))
    }

    pub fn revoke_token(&self, name: &str, by: &str, id: &str) -> Result<()> {
        self.control_topic.change(name, by, |tenant| {
            let found = tenant.tokens.iter().find(|(_, token)| token.id == id);
            let missing = || {
                Denial::Missing(format!(
                    "tenant `{name}` has no such token; `weir token list` shows their ids"
                ))
            };
            let (digest, _) = found.ok_or_else(missing)?;
            Ok(Some(Change::Revoke { digest: digest.clone() }))
        })
    }

    /// The id that the token with this secret would have.
    pub fn token_id(secret: &str) -> String {
        digest(secret.as_bytes())[..TOKEN_ID_CHARS].to_owned()
    }

    /// What a tenant's token or a peer token allows. Returns `None` for any other secret.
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
        self.control_topic.catalog().tenants().find_map(|tenant| {
            let Token { id, role, .. } = tenant.tokens.get(&digest)?.clone();
            Some(Grant { tenant: tenant.name.clone(), role, id, app: None })
        })
    }

    /// The token with which one node asks another about an application. It allows nothing else. It is signed
    /// with the cluster's secret, so it need not be stored.
    pub fn peer_token(&self, id: &AppId) -> Result<String> {
        let secret =
            self.control_topic.catalog().secret.clone().context("the cluster has no secret")?;
        let key = PKey::hmac(secret.as_bytes())?;
        let claim = format!("peer.{}.{}", id.tenant, id.name);
        let signature =
            Signer::new(MessageDigest::sha256(), &key)?.sign_oneshot_to_vec(claim.as_bytes())?;
        Ok(format!("{claim}.{}", hex::encode(signature)))
    }

    /// Writes the cluster's secret, unless a node has done so. The secret is the cluster's first change.
    pub(super) fn ensure_cluster_secret(&self) -> Result<()> {
        self.control_topic.change(CLUSTER, BY_WEIR, |cluster| {
            if cluster.revision > 0 {
                return Ok(None);
            }
            Ok(Some(Change::Secret(new_secret()?)))
        })
    }

    /// Creates a topic within the tenant's quota of partitions. Returns false if the topic exists. The caller
    /// must have checked that the tenant may write the topic.
    pub fn create_topic(
        &self,
        tenant: &str,
        by: &str,
        name: &str,
        partitions: u32,
        purpose: TopicPurpose,
    ) -> Result<bool> {
        if self.node.log.identify(name)?.is_some() {
            return Ok(false);
        }
        self.control_topic.change(tenant, by, |tenant| {
            self.check_partition_quota(tenant, &[(name.to_owned(), partitions)].into(), None, 0)?;
            Ok(Some(Change::Topic { name: name.to_owned(), partitions }))
        })?;
        self.node.log.create(name, partitions, purpose)
    }

    /// Fails unless the tenant has room for a reset that adds up to `footprint` internal partitions. The old
    /// topics of a reset are deleted only once every task has switched. Until then, the tenant's internal
    /// topics may take up twice its quota.
    pub(super) fn check_room_for_reset(&self, tenant: &Tenant, footprint: u64) -> Result<()> {
        let prefix = AppVersion::new(&tenant.name, 0, 0).group("");
        let topics = self.node.log.topics()?.into_iter();
        let internal = topics.filter(|(name, _)| name.starts_with(&prefix));
        let total = footprint + internal.map(|(_, partitions)| u64::from(partitions)).sum::<u64>();
        let message = "too many topics of earlier resets are still to be deleted; have their applications run, or delete them";
        ensure!(total / 2 <= tenant.settings.quotas.partitions, Denial::Conflict(message.into()));
        Ok(())
    }

    /// Fails unless the tenant's quota of partitions has room for `new_topics`, and for `footprint` internal
    /// partitions in place of those that `replaced_app` has.
    pub(super) fn check_partition_quota(
        &self,
        tenant: &Tenant,
        new_topics: &BTreeMap<String, u32>,
        replaced_app: Option<&str>,
        footprint: u64,
    ) -> Result<()> {
        let others = tenant.apps.iter().filter(|(name, _)| Some(name.as_str()) != replaced_app);
        let internal = footprint + others.map(|(_, app)| app.current.footprint).sum::<u64>();
        let total_partitions = |exists: &dyn Fn(&str) -> bool| {
            let old_topics = tenant
                .topics
                .iter()
                .filter(|(name, _)| !new_topics.contains_key(*name) && exists(name));
            let topics = old_topics.chain(new_topics);
            internal + topics.map(|(_, &partitions)| u64::from(partitions)).sum::<u64>()
        };
        let quota = tenant.settings.quotas.partitions;
        if total_partitions(&|_| true) <= quota {
            return Ok(());
        }
        // The catalog does not know of topics that were deleted outside Weir, so the log is asked.
        let existing =
            HashSet::<String>::from_iter(self.node.log.topics()?.into_iter().map(|(name, _)| name));
        let total = total_partitions(&|name| existing.contains(name));
        let message = format!(
            "tenant `{}` would have {total} partitions, over its quota of {quota}",
            tenant.name
        );
        ensure!(total <= quota, Denial::Forbidden(message));
        Ok(())
    }
}
