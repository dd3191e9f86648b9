//! One run from start to end: input trickles in while machines come and go, and then all is calm.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, bail, ensure};

use weir_log::TopicPartition;
use weir_model::record::Batch;
use weir_model::record::time::{Clock, Millis};

use super::broker::TRANSACTION_TIMEOUT;
use super::machine::Folder;
use super::world::{MACHINES, Mood, World};
use crate::node::status::State;

/// Records, each with its partition, in the order that they come.
pub type Input = VecDeque<(TopicPartition, Batch)>;

/// How long the group may take to finish once faults have ceased.
const PATIENCE: Millis = 120_000;

/// All input must stay committed for this long before the run is taken to be done.
const QUIET: Millis = 300;

struct Machine {
    folder: Folder,
    boots_at: Millis,
}

pub fn play(world: &Arc<World>, input: Input) -> Result<()> {
    let machine = |_| world.folder().map(|folder| Machine { folder, boots_at: 0 });
    let mut machines = (0..MACHINES).map(machine).collect::<Result<Vec<_>>>()?;
    let mut strikes_at = 500;
    *world.input.lock() = (input, 0);
    world.is_stormy.store(world.mood != Mood::Calm, Relaxed);
    while !world.input.lock().0.is_empty() {
        let now = world.wall_clock.now();

        if now >= strikes_at && world.mood != Mood::Calm {
            strike(world);
            strikes_at = now + world.pick(2000) as Millis;
        }
        step(world, &mut machines)?;
    }

    world.is_stormy.store(false, Relaxed);
    let (deadline, mut busy_at) = (world.wall_clock.now() + PATIENCE, world.wall_clock.now());
    while world.wall_clock.now() < busy_at + QUIET {
        step(world, &mut machines)?;
        // Timers that are due show in no offset, and are fired again after a commit that timed out.
        let is_slow = world.story.lock().last().is_some_and(|(at, _, what)| {
            what.starts_with("slow") && world.wall_clock.now() < at + 3 * TRANSACTION_TIMEOUT
        });
        if let Some(backlog) =
            backlog(world).or_else(|| is_slow.then(|| "commits are still slow".into()))
        {
            busy_at = world.wall_clock.now();
            ensure!(busy_at < deadline, "the group has stalled: {backlog}{}", states(world));
        }
    }
    for (number, machine) in machines.iter().enumerate() {
        world.process(number).inspect(|process| world.kill(&process.life, "at the end"));
        world.bury(number, &machine.folder)?;
    }
    world.violation.lock().take().map_or(Ok(()), |violation| bail!(violation))
}

/// Does to one process, wherever it is, what an operator or a machine might.
fn strike(world: &World) {
    let Some(process) = world.process(world.pick(MACHINES)) else { return };
    match world.pick(11) / 2 {
        4 => {
            world.note("the group", "its offsets expire".into());
            let spared = world.pick(2) * 3;
            world.broker.lock().expire_offsets(|| world.pick(6) >= spared);
        }
        // It stays slow to the end, so only commits that come to fit it can finish the work.
        5 => {
            let bytes = [1000, 2500, 6000][world.pick(3)];
            world.note("the link", format!("slow for commits over {bytes} bytes"));
            world.link_bytes.store(bytes, Relaxed);
        }
        3 => drop(world.deploys.fetch_add(1, Relaxed)),
        0 => world.kill(&process.life, "between calls"),
        1 => world.freeze(&process.life, "between calls"),
        _ => {
            world.note(&process.life.name, "told to stop".into());
            process.life.control.stop();
        }
    }
}

fn step(world: &Arc<World>, machines: &mut [Machine]) -> Result<()> {
    for (number, machine) in machines.iter_mut().enumerate() {
        let state = world.process(number).map(|it| (it.is_over(), it.life.control.is_stopping()));
        match state {
            None if world.wall_clock.now() >= machine.boots_at => {
                world.boot(number, &machine.folder)?
            }
            Some((true, was_told)) => {
                // A node that is told to stop in the midst of faults may fail to make its last commit.
                if let Some(outcome) = world.bury(number, &machine.folder)? {
                    let is_excused =
                        |error: &anyhow::Error| error.to_string().contains("last commit");
                    outcome
                        .or_else(|error| if is_excused(&error) { Ok(()) } else { Err(error) })
                        .with_context(|| format!("{} failed", machine.folder.id))?;
                    ensure!(was_told, "{} stopped by itself", machine.folder.id);
                }
                if world.pick(3) == 0 {
                    world.note(&machine.folder.id, "its disk is lost".into());
                    machine.folder = world.folder()?;
                }
                machine.boots_at = world.wall_clock.now() + world.pick(1500) as Millis;
            }
            Some((false, _)) if world.pick(100) == 0 => {
                world.process(number).iter().for_each(|it| it.catch_up(world))
            }
            _ => {}
        }
    }
    world.step();
    Ok(())
}

/// Says what is left to do, if anything is. Timers may be due with all input committed.
fn backlog(world: &World) -> Option<String> {
    let processes = Vec::from_iter((0..MACHINES).filter_map(|number| world.process(number)));
    let at_work = processes.iter().map(|process| {
        let app_status = process.life.control.app_status.lock();
        let is_awake = process.life.thaws_at.load(Relaxed) < world.wall_clock.now();
        (is_awake && app_status.state == State::Running && app_status.reason.is_none())
            .then_some(app_status.tasks.len())
    });
    let tasks = at_work.sum::<Option<usize>>();
    let Some(process) = processes.first().filter(|it| tasks == Some(it.setup.tasks().count()))
    else {
        return Some("not every task is at work".into());
    };
    let (setup, broker) = (&process.setup, world.broker.lock());
    let inputs = Vec::from_iter(setup.tasks().flat_map(|id| setup.inputs(id)).map(|(_, at)| at));
    inputs.iter().find_map(|at| {
        let (offset, end) = (broker.reached(at), broker.offset_range(at).end);
        (offset != end).then(|| format!("{at} is at {offset} of {end}"))
    })
}

fn states(world: &World) -> String {
    let states = (0..MACHINES).filter_map(|number| world.process(number)).map(|process| {
        let (name, app_status) = (&process.life.name, process.life.control.app_status.lock());
        let tasks = Vec::from_iter(app_status.tasks.keys().map(ToString::to_string)).join(" ");
        format!("\n{name} is {} with tasks [{tasks}]: {:?}", app_status.state, app_status.reason)
    });
    states.collect()
}
