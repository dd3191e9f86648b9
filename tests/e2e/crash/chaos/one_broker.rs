//! Faults of nodes in quick succession, on one broker with short timeouts.

use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;

use super::group::{Group, Node};
use super::workload::{Feeder, application};
use super::{seed, variable};
use crate::kafka::rig::{NEWER_PROTOCOL, OwnBroker, SHORT_TIMEOUTS};

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// SIGKILL, and a restart in the same folder.
    Kill,
    /// SIGKILL, and a restart with the folder gone.
    Wipe,
    /// SIGSTOP until the others have taken over, then SIGCONT.
    Freeze,
    Join,
    Leave,
    /// By SIGKILL and SIGTERM in turn.
    RestartBroker,
}

/// A round has each kind of fault once. A fault waits only for its own victim to be at work, so it
/// often meets the others still recovering from the last.
fn survive(rounds: usize, seed: u64, flags: &[&'static str]) {
    use Fault::*;
    println!("WEIR_SEED={seed} {flags:?}");
    let (mut broker, mut random) = (OwnBroker::new(), StdRng::seed_from_u64(seed));
    let app = application();
    let feeder = Feeder::start(&app, seed, 30, Duration::from_millis(50));
    // Every third node is a dynamic member.
    let flags = |number: usize| {
        let dynamic = number.is_multiple_of(3).then_some("-Xgroup.instance.id=");
        flags.iter().copied().chain(dynamic).collect()
    };
    let mut group = Group::new(&app, &flags);
    let began = Instant::now();
    for round in 0..rounds {
        let mut faults = [Kill, Wipe, Freeze, Join, Leave, RestartBroker];
        faults.shuffle(&mut random);
        for fault in faults {
            let victim = random.random_range(0..group.nodes.len());
            group.wait_for_work(victim);
            // Moves the fault about among the phases of a commit.
            std::thread::sleep(Duration::from_millis(random.random_range(0..100)));
            println!("{:.0?}: {fault:?}, at node {}", began.elapsed(), group.nodes[victim].number);
            match fault {
                Kill | Wipe => {
                    let number = group.end(victim, Signal::KILL);
                    if matches!(fault, Wipe) {
                        group.wipe(number);
                    }
                    group.start(number);
                }
                Freeze => {
                    group.signal(victim, Signal::STOP);
                    group.wait_for_every_partition();
                    group.signal(victim, Signal::CONT);
                }
                Join => group.join(),
                Leave => drop(group.end(victim, Signal::TERM)),
                RestartBroker => {
                    // A node that never reaches a broker gives up.
                    let has_joined =
                        |node: &Node| node.process.stderr().contains("the state has changed");
                    group.wait_until("every node to connect", |group| {
                        group.nodes.iter().all(has_joined)
                    });
                    broker.stop([Signal::KILL, Signal::TERM][round % 2]);
                    broker.start_again();
                }
            }
        }
    }
    (0..3).for_each(|index| group.wait_for_work(index));
    feeder.finish_and_check(&mut group);
}

#[test]
fn each_kind_of_fault_loses_and_repeats_nothing() {
    survive(1, variable("WEIR_SEED").unwrap_or(1), SHORT_TIMEOUTS);
}

#[test]
#[ignore = "takes minutes; `make chaos` runs it"]
fn nor_do_36_under_the_classic_protocol() {
    survive(variable("WEIR_ROUNDS").unwrap_or(6) as usize, seed(), SHORT_TIMEOUTS);
}

#[test]
#[ignore = "takes minutes; `make chaos` runs it"]
fn nor_do_36_under_the_newer_protocol() {
    survive(variable("WEIR_ROUNDS").unwrap_or(6) as usize, seed(), NEWER_PROTOCOL);
}
