//! `weir shadow`.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use axum::http::Method;
use clap::Args;
use indicatif::HumanCount;

use weir_engine::shadow::{Differences, Example, ShadowReport, Subject};
use weir_sandbox::printable;

use super::check::App;
use super::remote::Remote;
use super::signals::Interrupts;
use super::{deploy, report, terminal};

const ASK_EVERY: Duration = Duration::from_millis(200);

/// For each place. `--json` has more.
const SHOWN_EXAMPLES: usize = 10;

#[derive(Args)]
pub struct Shadow {
    #[command(flatten)]
    app: App,
    /// How long to compare for. Ctrl-C ends it sooner
    #[arg(long = "for", value_name = "DURATION", default_value = "1m", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// End once this many input records are compared, with all that follows from them, and fail if
    /// fewer are in that time
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    records: Option<u64>,
    /// Report as JSON on stdout
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Shadow {
    pub fn run(self) -> Result<()> {
        super::project::warn_if_stale(&self.app.app);
        let (client, interrupts) = (self.remote.client()?, Interrupts::watch()?);
        let (name, deployment) = deploy::bundle(&client, &self.app)?;
        let (path, own) = (["apps", &name, "shadow"], [("id", uuid::Uuid::new_v4().to_string())]);
        client.with_long_timeout().send_with_query::<()>(Method::PUT, &path, &own, &deployment)?;
        let (began, interrupt) = (Instant::now(), interrupts.begin());
        terminal::say(format_args!(
            "shadowing {name} for up to {}",
            humantime::format_duration(self.duration)
        ));
        let bar = terminal::counter("compared", false);
        while began.elapsed() < self.duration && !interrupt.has_come() {
            let found: ShadowReport = client.get(&path, &own)?;
            bar.set_position(found.records);
            let has_verdict = found.waiting_steps.is_empty() || !found.differences.is_empty();
            let has_enough = self.records.is_some_and(|enough| found.records >= enough);
            if found.stopped.is_some() || (has_enough && has_verdict) {
                break;
            }
            std::thread::sleep(ASK_EVERY);
        }
        bar.finish_and_clear();
        let found: ShadowReport =
            client.with_long_timeout().send_with_query(Method::DELETE, &path, &own, &())?;
        let verdict = self.judge(&name, &found);
        report::print(&found, self.json, |found| describe(found, verdict.is_ok()))?;
        verdict
    }

    fn judge(&self, name: &str, found: &ShadowReport) -> Result<()> {
        let &ShadowReport { records, pending_records, .. } = found;
        if let Some(why) = &found.stopped {
            bail!("the shadow stopped early: {}", printable(why));
        }
        ensure!(found.differences.is_empty(), "the candidate differs from the live version");
        ensure!(
            pending_records == 0 || self.records.is_some_and(|enough| records >= enough),
            "what follows from {pending_records} record(s) was not compared, since {name} has yet to \
             process it; try again once `weir status {name}` shows less lag"
        );
        ensure!(records > 0, "{name} had no input in that time, so nothing was compared");
        let enough = self.records.unwrap_or(0);
        ensure!(records >= enough, "only {records} of {enough} records came in that time");
        if let Some(step) = found.waiting_steps.first() {
            bail!(
                "step `{}` still holds all its results for a window or a timer, so what the candidate \
                 makes of them was not compared; give a longer --for, or try them with `weir test`",
                printable(step)
            );
        }
        Ok(())
    }
}

fn describe(found: &ShadowReport, has_passed: bool) -> String {
    let [records, outputs] = [found.records, found.outputs].map(HumanCount);
    let mut lines = vec![format!(
        "compared {records} input record(s) and {outputs} output(s) on {} task(s)",
        found.tasks
    )];
    lines.push(format!(
        "failures: {} live, {} of the candidate",
        found.live_failures, found.candidate_failures
    ));
    let (live, candidate) = (found.live_cpu_seconds, found.candidate_cpu_seconds);
    if live > 0.0 {
        lines.push(format!(
            "CPU ratio: {:.2}, the candidate's {candidate:.3} s to the live version's {live:.3} s",
            candidate / live
        ));
    }
    lines.extend(has_passed.then(|| "no difference".into()));
    lines.extend(found.differences.iter().map(table));
    lines.join("\n")
}

fn table(Differences { subject, place, count, examples }: &Differences) -> String {
    let (what, none) = match subject {
        Subject::Failure => ("failure(s) differ, in", "(no failure)"),
        Subject::Output => ("output(s) differ, for", "(none)"),
        Subject::State => ("entry(s) differ, in", "(none)"),
    };
    let rows = examples.iter().take(SHOWN_EXAMPLES).map(|Example { key, live, candidate }| {
        [(key, "-"), (live, none), (candidate, none)]
            .map(|(text, none)| text.as_deref().map_or(none.into(), printable))
    });
    format!(
        "\n{} {what} {}\n{}",
        HumanCount(*count),
        printable(place),
        report::table(["KEY", "LIVE", "CANDIDATE"], rows)
    )
}
