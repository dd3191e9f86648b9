//! Faults of nodes, brokers, the network and operators, on three brokers, with Kafka's and Weir's
//! default timeouts. The output must resume in time after each.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;

use super::group::Group;
use super::workload::{Feeder, application, manifest};
use super::{seed, variable};
use crate::kafka::rig::{Cluster, Follower, delete_group, opened, set_produce_quota};
use crate::support::now;

/// From a fault until every partition of the output has a result of input that was sent after it.
const MOST_TO_RESUME: Duration = Duration::from_secs(30);

const ROUNDS: u64 = 9;

/// The faults that wait out a timeout are the rarer ones.
const ROUND: [(Fault, usize); 10] = [
    (Fault::Kill, 5),
    (Fault::Wipe, 1),
    (Fault::Freeze, 1),
    (Fault::JoinOrLeave, 4),
    (Fault::RollingRestart, 1),
    (Fault::KillLeader, 1),
    (Fault::Quota, 1),
    (Fault::Delay, 2),
    (Fault::ExpireOffsets, 1),
    (Fault::Edit, 2),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    /// SIGKILL, and a restart in the same folder.
    Kill,
    /// SIGKILL, and a restart with the folder gone.
    Wipe,
    /// SIGSTOP until the others have taken over. A `Thaw` follows.
    Freeze,
    /// SIGCONT. The node finds that it has lost its tasks, rejoins, and restores those that it is given.
    Thaw,
    JoinOrLeave,
    /// SIGTERM to each broker in turn, which counts as three faults.
    RollingRestart,
    /// SIGKILL to the leader of a changelog partition. A node joins or leaves before it is back.
    KillLeader,
    /// A burst of input under a produce quota.
    Quota,
    /// A slow and narrow link between the nodes and the brokers.
    Delay,
    /// All nodes stop, and the group is deleted. Half the time one node's folder is too.
    ExpireOffsets,
    /// All nodes stop, and start again with another manifest.
    Edit,
}

struct Chaos<'a> {
    cluster: &'a mut Cluster,
    group: Group<'a>,
    feeder: Feeder,
    output: Follower,
    random: StdRng,
    edits: usize,
    began: Instant,
    /// How long the output took to resume after each fault.
    times: BTreeMap<Fault, Vec<Duration>>,
}

impl Chaos<'_> {
    fn inject(&mut self, fault: Fault) {
        let victim = self.random.random_range(0..self.group.nodes.len());
        self.group.wait_for_work(victim);
        // Moves the fault about among the phases of a commit.
        std::thread::sleep(Duration::from_millis(self.random.random_range(0..100)));
        match fault {
            Fault::Kill | Fault::Wipe => self.time(fault, |Self { group, .. }| {
                let number = group.end(victim, Signal::KILL);
                if fault == Fault::Wipe {
                    group.wipe(number);
                }
                group.start(number);
            }),
            Fault::Freeze => {
                self.time(fault, |chaos| chaos.group.signal(victim, Signal::STOP));
                self.time(Fault::Thaw, |Self { group, .. }| {
                    let opened_before = opened(&group.nodes[victim].process.stderr()).len();
                    group.signal(victim, Signal::CONT);
                    group.wait_until("the node to open a task", |group| {
                        opened(&group.nodes[victim].process.stderr()).len() > opened_before
                    });
                });
            }
            Fault::Thaw => unreachable!("it only follows a freeze"),
            Fault::JoinOrLeave => self.time(fault, |chaos| chaos.join_or_leave(victim)),
            Fault::RollingRestart => self.restart_each_broker(),
            Fault::KillLeader => self.kill_a_leader(),
            Fault::Quota => self.burst_under_a_quota(),
            Fault::Delay => {
                self.time(fault, |Self { cluster, .. }| {
                    cluster.link().set_delay(Duration::from_millis(50));
                    cluster.link().set_bandwidth(Some(250_000));
                });
                self.cluster.link().set_delay(Duration::ZERO);
                self.cluster.link().set_bandwidth(None);
            }
            Fault::ExpireOffsets => self.time(fault, |Self { group, random, .. }| {
                let numbers = group.stop_all();
                delete_group(&group.app.group());
                if random.random() {
                    group.wipe(numbers[victim]);
                }
                numbers.into_iter().for_each(|number| group.start(number));
            }),
            Fault::Edit => self.time(fault, |Self { group, edits, .. }| {
                let numbers = group.stop_all();
                *edits += 1;
                group.app.declare(&manifest(*edits));
                numbers.into_iter().for_each(|number| group.start(number));
            }),
        }
    }

    /// Keeps the group at two to four nodes.
    fn join_or_leave(&mut self, victim: usize) {
        let nodes = self.group.nodes.len();
        if nodes == 4 || (nodes == 3 && self.random.random()) {
            self.group.end(victim, Signal::TERM);
        } else {
            self.group.join();
            self.group.wait_for_work(nodes);
        }
    }

    fn restart_each_broker(&mut self) {
        for broker in Cluster::BROKERS {
            self.cluster.elect_preferred_leaders();
            self.time(Fault::RollingRestart, |chaos| chaos.cluster.stop(broker, Signal::TERM));
            self.cluster.start_again(broker);
        }
    }

    fn kill_a_leader(&mut self) {
        self.cluster.elect_preferred_leaders();
        let leaders = self.group.app.changelog("guest").leaders();
        let leader = *leaders.choose(&mut self.random).unwrap();
        self.time(Fault::KillLeader, |chaos| chaos.cluster.stop(leader, Signal::KILL));
        self.inject(Fault::JoinOrLeave);
        self.cluster.start_again(leader);
    }

    /// The quota alone decides how long the burst takes to get through. So what is timed is the longest
    /// silence until it has.
    fn burst_under_a_quota(&mut self) {
        let (began, mut silence) = (Instant::now(), Duration::ZERO);
        set_produce_quota("weir", Some(64 << 10));
        self.feeder.burst();
        // The first wait may end before the burst has been sent.
        for _ in 0..2 {
            let time = now();
            self.group.wait_until("the output to catch up", |_| {
                let behind = self.output.behind(time);
                silence = silence.max(self.output.heard_at.elapsed());

                behind.is_empty()
            });
        }
        set_produce_quota("weir", None);
        let (at, took) = (began - self.began, began.elapsed());
        println!(
            "{at:.0?}: Quota, and output caught up in {took:.1?}, with a longest silence of {silence:.1?}"
        );
        self.times.entry(Fault::Quota).or_default().push(silence);
    }

    /// Causes a fault, and notes how long the output takes to resume.
    fn time(&mut self, fault: Fault, cause: impl FnOnce(&mut Self)) {
        let began = Instant::now();
        cause(self);
        let time = now();
        self.group.wait_until("the output to resume", |_| self.output.behind(time).is_empty());
        let (at, took) = (began - self.began, began.elapsed());
        println!("{at:.0?}: {fault:?}, and output resumed after {took:.1?}");
        self.times.entry(fault).or_default().push(took);
    }

    fn print_times(&self) {
        println!("{:<16}{:>6}{:>9}", "fault", "count", "worst");
        for (fault, times) in &self.times {
            let worst = times.iter().max().unwrap().as_secs_f64();
            println!("{:<16}{:>6}{worst:>7.1} s", format!("{fault:?}"), times.len());
        }
        let faults: usize = self.times.values().map(Vec::len).sum();
        println!("{faults} faults in {:.0?}", self.began.elapsed());
    }
}

#[test]
#[ignore = "takes minutes; `make chaos` runs it"]
fn over_200_faults_lose_and_repeat_nothing_and_output_resumes() {
    let seed = seed();
    println!("WEIR_SEED={seed} on three brokers");
    let mut cluster = Cluster::linked();
    let app = application();
    let feeder = Feeder::start(&app, seed, 18, Duration::from_millis(150));
    let mut chaos = Chaos {
        cluster: &mut cluster,
        group: Group::new(&app, &|_| Vec::new()),
        feeder,
        output: Follower::new(&["pairs", "reports"].map(|role| app.topic(role))),
        random: StdRng::seed_from_u64(seed),
        edits: 0,
        began: Instant::now(),
        times: BTreeMap::new(),
    };
    for _ in 0..variable("WEIR_ROUNDS").unwrap_or(ROUNDS) {
        let mut faults = ROUND.map(|(fault, times)| vec![fault; times]).concat();
        faults.shuffle(&mut chaos.random);
        faults.into_iter().for_each(|fault| chaos.inject(fault));
    }
    chaos.print_times();
    chaos.cluster.elect_preferred_leaders();
    chaos.feeder.finish_and_check(&mut chaos.group);
    // Last, so that a slow recovery does not hide whether the output is right.
    println!("nothing was lost or repeated");
    chaos.times.retain(|_, times| times.iter().any(|time| *time >= MOST_TO_RESUME));
    assert!(chaos.times.is_empty(), "the output was slow to resume: {:.1?}", chaos.times);
}
