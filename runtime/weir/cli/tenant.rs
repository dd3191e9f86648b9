//! `weir tenant`: creates, changes, lists and deletes a server's tenants.

use std::time::Duration;

use anyhow::Result;
use axum::http::Method;
use bytesize::ByteSize;
use clap::{Args, Subcommand};

use weir_model::quota::Quotas;

use super::remote::RemoteFlags;
use super::{report, terminal};
use crate::api::hosted::tenants::{NewTenant, TenantReport};
use crate::hosting::Settings;

#[derive(Subcommand)]
pub enum TenantCommand {
    /// Create a tenant. It may use only the topics that its globs match
    Create(TenantFlags),
    /// Change the given settings, also for running applications. New globs replace the old ones
    Update(TenantFlags),
    /// List tenants, with their usage on the node that answers
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        remote: RemoteFlags,
    },
    /// Show a tenant's globs, quotas and usage
    Show {
        /// The tenant's name
        name: String,
        /// Print the tenant as JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        remote: RemoteFlags,
    },
    /// Delete a tenant that has no applications, and its tokens
    Delete {
        /// The tenant's name
        name: String,
        #[command(flatten)]
        remote: RemoteFlags,
    },
}

#[derive(Args)]
pub struct TenantFlags {
    /// The tenant's name: ASCII letters, digits and `-`
    name: String,
    /// Topics that the tenant may read. A glob matches a whole name
    #[arg(long, value_name = "GLOB")]
    read: Vec<String>,
    /// Topics that the tenant may create and write
    #[arg(long, value_name = "GLOB")]
    write: Vec<String>,
    /// The most applications that it may have [default: 256]
    #[arg(long, value_name = "N", help_heading = "Quotas")]
    max_apps: Option<u64>,
    /// The most partitions in the topics that it creates, internal ones included [default: 4096]
    #[arg(long, value_name = "N", help_heading = "Quotas")]
    max_partitions: Option<u64>,
    /// The most memory that all its guests may use on one node [default: 2GiB]
    #[arg(long, value_name = "SIZE", help_heading = "Quotas")]
    max_memory: Option<ByteSize>,
    /// The most that a manifest's `limits.time` may be [default: 10s]
    #[arg(long, value_name = "DURATION", help_heading = "Quotas", value_parser = humantime::parse_duration)]
    max_call_time: Option<Duration>,
    /// Its weight when tenants compete for a node's workers [default: 100]
    #[arg(long, value_name = "N", help_heading = "Quotas")]
    cpu_share: Option<u64>,
    /// The most state that it may keep on one node's disk [default: 10GiB]
    #[arg(long, value_name = "SIZE", help_heading = "Quotas")]
    max_state: Option<ByteSize>,
    /// The most bytes a second that it may write from one node [default: 32MiB]
    #[arg(long, value_name = "SIZE", help_heading = "Quotas")]
    max_output_rate: Option<ByteSize>,
    /// The most lines a second that its guests may log on one node [default: 1000]
    #[arg(long, value_name = "N", help_heading = "Quotas")]
    max_log_rate: Option<u64>,
    /// Print the tenant as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: RemoteFlags,
}

impl TenantCommand {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Create(flags) => {
                let tenant = NewTenant {
                    name: flags.name.clone(),
                    settings: flags.apply_to(Settings::default()),
                };
                flags.remote.client()?.send::<()>(Method::POST, &["tenants"], &tenant)?;
                terminal::print_message(format_args!(
                    "tenant {0} created; give it a token with `weir token create --tenant {0}`",
                    tenant.name
                ));
                flags.print_if_json()?;
            }
            Self::Update(flags) => {
                let client = flags.remote.client()?;
                let path = ["tenants", &flags.name];
                let TenantReport { settings, .. } = client.get(&path, ())?;
                client.send::<()>(Method::PUT, &path, &flags.apply_to(settings))?;
                terminal::print_message(format_args!("tenant {} updated", flags.name));
                flags.print_if_json()?;
            }
            Self::List { json, remote } => {
                let tenants: Vec<TenantReport> = remote.client()?.get(&["tenants"], ())?;
                report::print(&tenants, json, |tenants| describe_all(tenants))?;
            }
            Self::Show { name, json, remote } => {
                report::print(&remote.client()?.get(&["tenants", &name], ())?, json, describe)?
            }
            Self::Delete { name, remote } => {
                remote.client()?.send::<()>(Method::DELETE, &["tenants", &name], &())?;
                terminal::print_message(format_args!("tenant {name} deleted"));
            }
        }
        Ok(())
    }
}

impl TenantFlags {
    /// Fetches the tenant and prints it, if `--json` was given.
    fn print_if_json(&self) -> Result<()> {
        if !self.json {
            return Ok(());
        }
        report::print(&self.remote.client()?.get(&["tenants", &self.name], ())?, true, describe)
    }

    /// Returns the given settings, with each value replaced whose flag was given.
    fn apply_to(&self, Settings { read, write, quotas: old }: Settings) -> Settings {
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

fn format_size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

fn describe_all(tenants: &[TenantReport]) -> String {
    let rows = tenants.iter().map(|TenantReport { name, applications, usage, .. }| {
        let [memory, state, output] =
            [usage.memory_bytes, usage.state_bytes, usage.output_bytes].map(format_size);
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

fn describe(TenantReport { name, settings, applications, usage }: &TenantReport) -> String {
    let Settings { read, write, quotas } = settings;
    let count = |count: u64| count.to_string();
    let row = |name: &str, limit: u64, format_limit: fn(u64) -> String, used: String| {
        [
            name.to_owned(),
            if limit < Quotas::NO_LIMIT { format_limit(limit) } else { "none".into() },
            used,
        ]
    };
    let rows = [
        row("applications", quotas.applications, count, applications.to_string()),
        row("partitions", quotas.partitions, count, String::new()),
        row("memory", quotas.memory_bytes, format_size, format_size(usage.memory_bytes)),
        row("call time", quotas.call_millis, |millis| format!("{millis}ms"), String::new()),
        row("CPU share", quotas.cpu_share, count, format!("{:.1}s in all", usage.cpu_seconds)),
        row("state", quotas.state_bytes, format_size, format_size(usage.state_bytes)),
        row(
            "output a second",
            quotas.output_bytes_per_second,
            format_size,
            format_size(usage.output_bytes) + " in all",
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
