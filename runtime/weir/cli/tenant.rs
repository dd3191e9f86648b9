//! `weir tenant`.

use std::time::Duration;

use anyhow::Result;
use axum::http::Method;
use bytesize::ByteSize;
use clap::{Args, Subcommand};

use weir_model::quota::Quotas;

use super::remote::Remote;
use super::{report, terminal};
use crate::api::hosted::tenants::{NewTenant, TenantReport};
use crate::hosting::Settings;

#[derive(Subcommand)]
pub enum Tenant {
    /// Create a tenant. It may use only the topics that its globs match
    Create(Terms),
    /// Change what is named here, for its running applications too. Globs replace the old ones
    Update(Terms),
    /// List tenants, with what they use on the node that is asked
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        remote: Remote,
    },
    /// Show a tenant's globs, quotas and usage
    Show {
        name: String,
        /// Print it as JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        remote: Remote,
    },
    /// Delete a tenant that has no applications, and its tokens
    Delete {
        name: String,
        #[command(flatten)]
        remote: Remote,
    },
}

#[derive(Args)]
pub struct Terms {
    /// ASCII letters, digits and `-`
    name: String,
    /// Topics that it may read. A glob matches a whole name
    #[arg(long, value_name = "GLOB")]
    read: Vec<String>,
    /// Topics that it may create and write
    #[arg(long, value_name = "GLOB")]
    write: Vec<String>,
    /// Applications [default: 256]
    #[arg(long, value_name = "N", help_heading = "Quotas")]
    max_apps: Option<u64>,
    /// Partitions of the topics that it makes, internal ones included [default: 4096]
    #[arg(long, value_name = "N", help_heading = "Quotas")]
    max_partitions: Option<u64>,
    /// Memory of all its guests on one node [default: 2GiB]
    #[arg(long, value_name = "SIZE", help_heading = "Quotas")]
    max_memory: Option<ByteSize>,
    /// The most that a manifest's `limits.time` may be [default: 10s]
    #[arg(long, value_name = "DURATION", help_heading = "Quotas", value_parser = humantime::parse_duration)]
    max_call_time: Option<Duration>,
    /// Its weight when tenants compete for a node's workers [default: 100]
    #[arg(long, value_name = "N", help_heading = "Quotas")]
    cpu_share: Option<u64>,
    /// State on one node's disk [default: 10GiB]
    #[arg(long, value_name = "SIZE", help_heading = "Quotas")]
    max_state: Option<ByteSize>,
    /// Bytes a second that it writes from one node [default: 32MiB]
    #[arg(long, value_name = "SIZE", help_heading = "Quotas")]
    max_output_rate: Option<ByteSize>,
    /// Lines a second that its guests log on one node [default: 1000]
    #[arg(long, value_name = "N", help_heading = "Quotas")]
    max_log_rate: Option<u64>,
    /// Print the tenant as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Tenant {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Create(terms) => {
                let tenant = NewTenant {
                    name: terms.name.clone(),
                    settings: terms.amend(Settings::default()),
                };
                terms.remote.client()?.send::<()>(Method::POST, &["tenants"], &tenant)?;
                terminal::say(format_args!(
                    "tenant {0} created; give it a token with `weir token create --tenant {0}`",
                    tenant.name
                ));
                terms.report()?;
            }
            Self::Update(terms) => {
                let (client, path) = (terms.remote.client()?, ["tenants", &terms.name]);
                let TenantReport { settings, .. } = client.get(&path, ())?;
                client.send::<()>(Method::PUT, &path, &terms.amend(settings))?;
                terminal::say(format_args!("tenant {} updated", terms.name));
                terms.report()?;
            }
            Self::List { json, remote } => {
                report::print(&remote.client()?.get(&["tenants"], ())?, json, |all: &Vec<_>| {
                    list(all)
                })?
            }
            Self::Show { name, json, remote } => {
                report::print(&remote.client()?.get(&["tenants", &name], ())?, json, show)?
            }
            Self::Delete { name, remote } => {
                remote.client()?.send::<()>(Method::DELETE, &["tenants", &name], &())?;
                terminal::say(format_args!("tenant {name} deleted"));
            }
        }
        Ok(())
    }
}

impl Terms {
    fn report(&self) -> Result<()> {
        if !self.json {
            return Ok(());
        }
        report::print(&self.remote.client()?.get(&["tenants", &self.name], ())?, true, show)
    }

    fn amend(&self, Settings { read, write, quotas: old }: Settings) -> Settings {
        let globs = |given: &Vec<String>, old| if given.is_empty() { old } else { given.clone() };
        let bytes = |given: Option<ByteSize>, old| given.map_or(old, |size| size.as_u64());
        let millis =
            self.max_call_time.map(|time| time.as_millis().try_into().unwrap_or(Quotas::NO_LIMIT));
        let quotas = Quotas {
            applications: self.max_apps.unwrap_or(old.applications),
            partitions: self.max_partitions.unwrap_or(old.partitions),
            memory_bytes: bytes(self.max_memory, old.memory_bytes),
            call_millis: millis.unwrap_or(old.call_millis),
            cpu_share: self.cpu_share.unwrap_or(old.cpu_share),
            state_bytes: bytes(self.max_state, old.state_bytes),
            output_bytes_per_second: bytes(self.max_output_rate, old.output_bytes_per_second),
            log_lines_per_second: self.max_log_rate.unwrap_or(old.log_lines_per_second),
        };
        Settings { read: globs(&self.read, read), write: globs(&self.write, write), quotas }
    }
}

fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

fn list(tenants: &[TenantReport]) -> String {
    let rows = tenants.iter().map(|TenantReport { name, applications, usage, .. }| {
        let [memory, state, output] =
            [usage.memory_bytes, usage.state_bytes, usage.output_bytes].map(size);
        [
            name.clone(),
            applications.to_string(),
            format!("{:.1}s", usage.cpu_seconds),
            memory,
            state,
            output,
        ]
    });
    report::table(["NAME", "APPS", "CPU", "MEMORY", "STATE", "OUTPUT"], rows)
}

fn show(TenantReport { name, settings, applications, usage }: &TenantReport) -> String {
    let Settings { read, write, quotas } = settings;
    let count = |count: u64| count.to_string();
    let row = |name: &str, most: u64, show: fn(u64) -> String, used: String| {
        [name.to_owned(), if most < Quotas::NO_LIMIT { show(most) } else { "none".into() }, used]
    };
    let rows = [
        row("applications", quotas.applications, count, applications.to_string()),
        row("partitions", quotas.partitions, count, String::new()),
        row("memory", quotas.memory_bytes, size, size(usage.memory_bytes)),
        row("call time", quotas.call_millis, |millis| format!("{millis}ms"), String::new()),
        row("CPU share", quotas.cpu_share, count, format!("{:.1}s in all", usage.cpu_seconds)),
        row("state", quotas.state_bytes, size, size(usage.state_bytes)),
        row(
            "output a second",
            quotas.output_bytes_per_second,
            size,
            size(usage.output_bytes) + " in all",
        ),
        row(
            "log lines a second",
            quotas.log_lines_per_second,
            count,
            count(usage.log_lines) + " in all",
        ),
    ];
    format!(
        "{name} reads {read:?} and writes {write:?}\n\n{}",
        report::table(["QUOTA", "LIMIT", "USED"], rows)
    )
}
