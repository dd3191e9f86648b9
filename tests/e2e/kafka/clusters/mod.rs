//! Kafka as it is run in production: on several brokers, far away, with quotas, ACLs and policies.

mod backlog;
mod broker_loss;
mod internal_topics;
mod sinks;
mod slow_commits;
mod unfit_brokers;

use std::time::{Duration, Instant};

use super::rig::{App, Resource, allow, broker};
use crate::support::{Finished, Running, wait_for};

/// How long an application may stand still, or take to find that it has to stop.
const DEADLINE: Duration = Duration::from_secs(30);

#[track_caller]
fn soon<T>(what: &str, condition: impl FnMut() -> Option<T>) -> T {
    within(DEADLINE, what, condition)
}

/// As [`wait_for`], but fails sooner.
#[track_caller]
fn within<T>(deadline: Duration, what: &str, mut condition: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    let found = wait_for(what, || match condition() {
        None if began.elapsed() < deadline => None,
        found => Some(found),
    });
    found.unwrap_or_else(|| panic!("waited {deadline:?} for {what}"))
}

#[track_caller]
fn finish_soon(mut node: Running) -> Finished {
    soon("weir to end", || node.child.try_wait().unwrap());
    node.finish()
}

/// Allows the SASL user to run the application's group and to read its input, and nothing more.
fn allow_group_and_input(app: &App) {
    allow(&["All"], Resource::Group, &app.group());
    allow(&["All"], Resource::TransactionalId, &app.group());
    allow(&["Read", "DescribeConfigs"], Resource::Topic, &app.input.name);
}

/// Runs the application to its end as the SASL user, to whom ACLs apply.
#[track_caller]
fn run_as_user(app: &App) -> Finished {
    let broker = broker();
    let properties = format!(
        "bootstrap.servers={}\nsecurity.protocol=SASL_SSL\nsasl.mechanism=PLAIN\n\
         sasl.username={}\nsasl.password={}\nssl.ca.location={}\n",
        broker.secure, broker.user, broker.password, broker.ca
    );
    app.scratch.write("client.properties", properties);
    let run = ["run", "app.toml", "--until-end", "--properties", "client.properties"];
    finish_soon(app.scratch.start(&run))
}
