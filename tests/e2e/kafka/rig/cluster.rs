//! Three brokers with replication 3, as Kafka is run in production.
//!
//! The controller is a process of its own, so it stays available whichever brokers are stopped.
//! Timeouts and retention are Kafka's defaults.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use super::admin::request;
use super::broker::{Broker, InUse, TIMEOUT, admin};
use super::link::{Link, address, listen};
use super::process::Process;
use crate::support::wait_for;

const SETTINGS: &str = "
    controller.listener.names=CONTROLLER
    inter.broker.listener.name=PLAINTEXT
    listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,LINKED:PLAINTEXT
    default.replication.factor=3
    min.insync.replicas=2

    # One partition for each broker is enough to make each a coordinator.
    offsets.topic.num.partitions=3
    transaction.state.log.num.partitions=3

    # This saves memory, and still holds a million keys.
    log.cleaner.dedupe.buffer.size=33554432
";

const CONTROLLER: usize = 9;

/// While it lives, the clients and nodes that this thread makes use it.
pub struct Cluster {
    _in_use: InUse,
    /// By id; none while a broker is stopped.
    brokers: [Option<Process>; 3],
    link: Option<Link>,
    folder: TempDir,
    id: String,
}

impl Cluster {
    /// The brokers' ids.
    pub const BROKERS: [usize; 3] = [0, 1, 2];

    pub fn new() -> Self {
        Self::start(None)
    }

    /// Weir reaches its brokers through a [`Self::link`]. The test's own clients do not.
    pub fn linked() -> Self {
        Self::start(Some(Link::default()))
    }

    fn start(mut link: Option<Link>) -> Self {
        let folder = TempDir::new().unwrap();
        // The ports are held until all are chosen, so that no two are the same.
        let (controller, ports) = (listen(), Self::BROKERS.map(|_| [listen(), listen()]));
        let voter = address(&controller);
        let configure = |id: usize, own: String| {
            let data = folder.path().join(id.to_string());
            let settings = format!(
                "{SETTINGS}\n{own}\nnode.id={id}\nlog.dirs={}
                controller.quorum.voters={CONTROLLER}@{voter}",
                data.display()
            );
            std::fs::write(data.with_extension("properties"), settings).unwrap();
        };
        configure(CONTROLLER, format!("process.roles=controller\nlisteners=CONTROLLER://{voter}"));
        let direct = ports.each_ref().map(|[direct, _]| address(direct));
        let for_weir = Self::BROKERS.map(|id| {
            let (direct, linked) = (&direct[id], address(&ports[id][1]));
            let own = format!("process.roles=broker\nlisteners=PLAINTEXT://{direct}");
            let Some(link) = &mut link else {
                configure(id, own);
                return direct.clone();
            };
            let listener = listen();
            let proxy = address(&listener);
            let advertised = format!("advertised.listeners=PLAINTEXT://{direct},LINKED://{proxy}");
            configure(id, format!("{own},LINKED://{linked}\n{advertised}"));
            link.forward(listener, linked);
            proxy
        });
        drop((controller, ports));

        // The tools would take an id that begins with `-` for a flag.
        let id = BASE64_URL_SAFE_NO_PAD.encode((uuid::Uuid::new_v4().as_u128() >> 1).to_be_bytes());
        let mut controller = launch(&folder, &id, CONTROLLER);
        let mut brokers = Self::BROKERS.map(|broker| Some(launch(&folder, &id, broker)));
        for process in [&mut controller].into_iter().chain(brokers.iter_mut().flatten()) {
            process.read().expect("`scripts/peer ClusterNode` did not start");
        }
        let description = json!({"plaintext": direct.join(",")});
        let broker = Broker::new(&description, Some(for_weir.join(",")), controller);
        let cluster = Self { _in_use: InUse::own(broker), brokers, link, folder, id };
        request(json!({"request": "await-coordinators"}));
        cluster
    }

    pub fn link(&self) -> &Link {
        self.link.as_ref().expect("the cluster was started with no link")
    }

    /// With SIGTERM the broker first hands its partitions over. With SIGKILL they have no leader
    /// until the controller misses it, after 9 s.
    pub fn stop(&mut self, broker: usize, signal: Signal) {
        self.brokers[broker].take().expect("the broker is stopped already").stop(signal);
    }

    /// On the same ports, with the same data. It returns at once: see [`Self::wait_until_in_sync`].
    pub fn start_again(&mut self, broker: usize) {
        assert!(self.brokers[broker].is_none(), "the broker is running");
        self.brokers[broker] = Some(launch(&self.folder, &self.id, broker));
    }

    /// Waits until each partition has all its replicas in sync, as an operator does before stopping
    /// a broker.
    pub fn wait_until_in_sync(&self) {
        wait_for("every replica to be in sync", || {
            let metadata = admin().inner().fetch_metadata(None, TIMEOUT).ok()?;
            let mut partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
            partitions.all(|each| each.isr().len() == each.replicas().len()).then_some(())
        });
    }

    /// Gives restarted brokers their partitions back, which Kafka does only every five minutes.
    pub fn elect_preferred_leaders(&self) {
        self.wait_until_in_sync();
        request(json!({"request": "elect-preferred-leaders"}));
    }
}

fn launch(folder: &TempDir, cluster_id: &str, node: usize) -> Process {
    let settings = folder.path().join(format!("{node}.properties"));
    let settings = settings.to_str().unwrap();
    Process::start(&["--small", "ClusterNode", "--settings", settings, "--cluster-id", cluster_id])
}
