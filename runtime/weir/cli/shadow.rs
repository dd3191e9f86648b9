//! `weir shadow`: has a server run a candidate version on the live version's input and state, and reports
//! how their results differ. Nothing that the candidate does is committed.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use axum::http::Method;
use clap::Args;
use indicatif::HumanCount;

use weir_engine::shadow::{Differences, Example, ShadowReport, Subject};
use weir_sandbox::printable;

use super::app::AppFlags;
use super::remote::RemoteFlags;
use super::signals::Interrupts;
use super::{deploy, report, terminal};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The most examples that are printed in one table of differences. `--json` has more.
const SHOWN_EXAMPLES: usize = 10;

#[derive(Args)]
pub struct ShadowCommand {
    #[command(flatten)]
    app: AppFlags,
    /// How long to compare for. Ctrl-C ends it sooner
    #[arg(long = "for", value_name = "DURATION", default_value = "1m", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Stop once this many input records and all their results are compared. Fail if there are fewer by the
    /// end of --for
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    records: Option<u64>,
    /// Report as JSON on stdout
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: RemoteFlags,
}

impl ShadowCommand {
    pub fn run(self) -> Result<()> {
        super::project::warn_if_stale(&self.app.app);
        let client = self.remote.client()?;
        let interrupts = Interrupts::watch()?;
        let (name, deployment) = deploy::read_deployment(&client, &self.app)?;
        let path = ["apps", &name, "shadow"];
        // The id tells this command's shadow from any that another user starts for the same application.
        let id_query = [("id", uuid::Uuid::new_v4().to_string())];
        client.with_long_timeout().send_with_query::<()>(
            Method::PUT,
            &path,
            &id_query,
            &deployment,
        )?;
        let began = Instant::now();
        let interrupt = interrupts.begin();
        terminal::print_message(format_args!(
            "shadowing {name} for up to {}",
            humantime::format_duration(self.duration)
        ));
        let bar = terminal::progress_counter("compared", false);
        while began.elapsed() < self.duration && !interrupt.is_interrupted() {
            let findings: ShadowReport = client.get(&path, &id_query)?;
            bar.set_position(findings.records);
            let has_verdict = findings.waiting_steps.is_empty() || !findings.differences.is_empty();
            let has_enough = self.records.is_some_and(|enough| findings.records >= enough);
            if findings.stopped.is_some() || (has_enough && has_verdict) {
                break;
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        bar.finish_and_clear();
        let findings: ShadowReport =
            client.with_long_timeout().send_with_query(Method::DELETE, &path, &id_query, &())?;
        let verdict = self.check_findings(&name, &findings);
        report::print(&findings, self.json, |findings| describe(findings, verdict.is_ok()))?;
        verdict
    }

    /// Fails if the candidate differs, or if too little was compared to tell.
    fn check_findings(&self, name: &str, findings: &ShadowReport) -> Result<()> {
        let &ShadowReport { records, pending_records, .. } = findings;
        if let Some(why) = &findings.stopped {
            bail!("the shadow stopped early: {}", printable(why));
        }
        ensure!(findings.differences.is_empty(), "the candidate differs from the live version");
        ensure!(
            pending_records == 0 || self.records.is_some_and(|enough| records >= enough),
            "what follows from {pending_records} record(s) was not compared, since {name} has yet to \
             process it; try again once `weir status {name}` shows less lag"
        );
        ensure!(records > 0, "{name} had no input in that time, so nothing was compared");
        let enough = self.records.unwrap_or(0);
        ensure!(records >= enough, "only {records} of {enough} records came in that time");
        if let Some(step) = findings.waiting_steps.first() {
            bail!(
                "step `{}` still holds all its results for a window or a timer, so what the candidate \
                 makes of them was not compared; give a longer --for, or try them with `weir test`",
                printable(step)
            );
        }
        Ok(())
    }
}

fn describe(findings: &ShadowReport, has_passed: bool) -> String {
    let [records, outputs] = [findings.records, findings.outputs].map(HumanCount);
    let mut lines = vec![format!(
        "compared {records} input record(s) and {outputs} output(s) on {} task(s)",
        findings.tasks
    )];
    lines.push(format!(
        "failures: {} live, {} of the candidate",
        findings.live_failures, findings.candidate_failures
    ));
    let live = findings.live_cpu_seconds;
    let candidate = findings.candidate_cpu_seconds;
    if live > 0.0 {
        lines.push(format!(
            "CPU ratio: {:.2}, the candidate's {candidate:.3} s to the live version's {live:.3} s",
            candidate / live
        ));
    }
    if has_passed {
        lines.push("no difference".into());
    }
    lines.extend(findings.differences.iter().map(differences_table));
    lines.join("\n")
}

fn differences_table(Differences { subject, place, count, examples }: &Differences) -> String {
    let (what, placeholder) = match subject {
        Subject::Failure => ("failure(s) differ, in", "(no failure)"),
        Subject::Output => ("output(s) differ, for", "(none)"),
        Subject::State => ("entry(s) differ, in", "(none)"),
    };
    let rows = examples.iter().take(SHOWN_EXAMPLES).map(|Example { key, live, candidate }| {
        [(key, "-"), (live, placeholder), (candidate, placeholder)]
            .map(|(text, placeholder)| text.as_deref().map_or(placeholder.into(), printable))
    });
    format!(
        "\n{} {what} {}\n{}",
        HumanCount(*count),
        printable(place),
        report::table(["KEY", "LIVE", "CANDIDATE"], rows)
    )
}
