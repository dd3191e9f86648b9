//! One simulated run from start to end. Input trickles in while machines fail and restart. Then the faults
//! stop, and the group must finish the work.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, bail, ensure};

use weir_model::record::time::{Clock, Millis};

use super::broker::TRANSACTION_TIMEOUT;
use super::cluster::{Cluster, InputRecords, MACHINES, Mode, PendingInput};
use super::machine::DataFolder;
use crate::node::status::State;

/// How long the group may take to finish once the faults have stopped.
const FINISH_TIMEOUT: Millis = 120_000;

/// All input must stay committed for this long before the run is taken to be done.
const QUIET_PERIOD: Millis = 300;

struct Machine {
    folder: DataFolder,
    /// When a process starts, if the machine has none.
    starts_at: Millis,
}

pub fn run_scenario(cluster: &Arc<Cluster>, records: InputRecords) -> Result<()> {
    let mut machines = Vec::new();
    for _ in 0..MACHINES {
        machines.push(Machine { folder: cluster.new_folder()?, starts_at: 0 });
    }
    let has_faults = cluster.mode != Mode::NoFaults;
    let mut next_fault_at = 500;
    *cluster.input.lock() = PendingInput { records, due_at: 0 };
    cluster.injects_faults.store(has_faults, Relaxed);
    while !cluster.input.lock().records.is_empty() {
        let now = cluster.wall_clock.now();
        if now >= next_fault_at && has_faults {
            inject_fault(cluster);
            next_fault_at = now + cluster.pick(2000) as Millis;
        }
        step(cluster, &mut machines)?;
    }

    cluster.injects_faults.store(false, Relaxed);
    let mut last_busy_at = cluster.wall_clock.now();
    let deadline = last_busy_at + FINISH_TIMEOUT;
    while cluster.wall_clock.now() < last_busy_at + QUIET_PERIOD {
        step(cluster, &mut machines)?;
        // Timers that are due show in no offset, and are fired again after a commit that timed out.
        let is_slow = cluster.trace.lock().last().is_some_and(|event| {
            event.what.starts_with("slow")
                && cluster.wall_clock.now() < event.at + 3 * TRANSACTION_TIMEOUT
        });
        if let Some(backlog) =
            remaining_work(cluster).or_else(|| is_slow.then(|| "commits are still slow".into()))
        {
            last_busy_at = cluster.wall_clock.now();
            ensure!(
                last_busy_at < deadline,
                "the group has stalled: {backlog}{}",
                describe_processes(cluster)
            );
        }
    }
    for (number, machine) in machines.iter().enumerate() {
        if let Some(process) = cluster.process(number) {
            cluster.kill(&process.shared, "at the end");
        }
        cluster.remove_process(number, &machine.folder)?;
    }
    if let Some(violation) = cluster.violation.lock().take() {
        bail!(violation);
    }
    Ok(())
}

/// Does what an administrator or a failing machine might do, between two turns.
fn inject_fault(cluster: &Cluster) {
    let Some(process) = cluster.process(cluster.pick(MACHINES)) else { return };
    match cluster.pick(14) {
        0 | 1 => cluster.kill(&process.shared, "between calls"),
        2 | 3 => cluster.freeze(&process.shared, "between calls"),
        4 | 5 => {
            cluster.add_to_trace(&process.shared.name, "told to stop".into());
            process.shared.control.stop();
        }
        6 | 7 => {
            cluster.deploys.fetch_add(1, Relaxed);
        }
        8 | 9 => {
            cluster.add_to_trace("the group", "its offsets expire".into());
            // Either all of the offsets expire, or about half of them.
            let spared_in_six = cluster.pick(2) * 3;
            cluster.broker.lock().expire_offsets(|| cluster.pick(6) >= spared_in_six);
        }
        10..13 => {
            let spared_in_six = cluster.pick(2) * 3;
            if cluster.broker.lock().compact_changelogs(|| cluster.pick(6) >= spared_in_six) {
                cluster.add_to_trace("the broker", "removes obsolete blocks".into());
            }
        }
        // The network stays slow to the end, so the work is finished only if commits adapt to it.
        _ => {
            let bytes = [1000, 2500, 6000][cluster.pick(3)];
            cluster.add_to_trace("the link", format!("slow for commits over {bytes} bytes"));
            cluster.slow_commit_bytes.store(bytes, Relaxed);
        }
    }
}

/// Starts, removes and reloads processes as is due, and then takes one step of the cluster.
fn step(cluster: &Arc<Cluster>, machines: &mut [Machine]) -> Result<()> {
    for (number, machine) in machines.iter_mut().enumerate() {
        let Some(process) = cluster.process(number) else {
            if cluster.wall_clock.now() >= machine.starts_at {
                cluster.start_process(number, &machine.folder)?;
            }
            continue;
        };
        if process.has_ended() {
            let was_told_to_stop = process.shared.control.is_stopping();
            // The cluster must have the only reference to a process in order to close it.
            drop(process);
            if let Some(outcome) = cluster.remove_process(number, &machine.folder)? {
                check_exit(&machine.folder.node_id, outcome, was_told_to_stop)?;
            }
            if cluster.pick(3) == 0 {
                cluster.add_to_trace(&machine.folder.node_id, "its disk is lost".into());
                machine.folder = cluster.new_folder()?;
            }
            machine.starts_at = cluster.wall_clock.now() + cluster.pick(1500) as Millis;
        } else if cluster.pick(100) == 0 {
            process.offer_deployed_version(cluster);
        }
    }
    cluster.step();
    Ok(())
}

/// Fails unless a run that has returned was told to stop, and has stopped cleanly.
fn check_exit(node_id: &str, outcome: Result<()>, was_told_to_stop: bool) -> Result<()> {
    match outcome {
        // A node that is told to stop in the midst of faults may fail to make its last commit.
        Err(error) if error.to_string().contains("last commit") => {}
        outcome => outcome.with_context(|| format!("{node_id} failed"))?,
    }
    ensure!(was_told_to_stop, "{node_id} stopped by itself");
    Ok(())
}

/// Says what is left to do, if anything is. Timers may still be due when all input is committed.
fn remaining_work(cluster: &Cluster) -> Option<String> {
    let processes = Vec::from_iter((0..MACHINES).filter_map(|number| cluster.process(number)));
    let task_counts = processes.iter().map(|process| {
        let app_status = process.shared.control.app_status.lock();
        let is_awake = process.shared.frozen_until.load(Relaxed) < cluster.wall_clock.now();
        let is_healthy =
            is_awake && app_status.state == State::Running && app_status.reason.is_none();
        is_healthy.then_some(app_status.tasks.len())
    });
    // The sum is `None` if any process is not healthy.
    let running_tasks = task_counts.sum::<Option<usize>>();
    let Some(process) =
        processes.first().filter(|process| running_tasks == Some(process.setup.tasks().count()))
    else {
        return Some("not every task is at work".into());
    };
    let setup = &process.setup;
    let broker = cluster.broker.lock();
    for (_, at) in setup.tasks().flat_map(|id| setup.inputs(id)) {
        let offset = broker.last_committed_offset(&at);
        let end = broker.offset_range(&at).end;
        if offset != end {
            return Some(format!("{at} is at {offset} of {end}"));
        }
    }
    None
}

fn describe_processes(cluster: &Cluster) -> String {
    let lines = (0..MACHINES).filter_map(|number| cluster.process(number)).map(|process| {
        let name = &process.shared.name;
        let app_status = process.shared.control.app_status.lock();
        let tasks = Vec::from_iter(app_status.tasks.keys().map(ToString::to_string)).join(" ");
        format!("\n{name} is {} with tasks [{tasks}]: {:?}", app_status.state, app_status.reason)
    });
    lines.collect()
}
