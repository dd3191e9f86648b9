//! The nodes that share an application, and what can be done to them.

use rustix::process::Signal;

use crate::kafka::rig::{App, logged};
use crate::support::{Running, wait_for};

pub struct Node {
    /// Names its folder. Every second node keeps standbys.
    pub number: usize,
    pub process: Running,
}

pub struct Group<'a> {
    pub app: &'a App,
    pub nodes: Vec<Node>,
    /// Gives the flags of the node with a number.
    flags: &'a dyn Fn(usize) -> Vec<&'static str>,
    joined: usize,
    /// Kept for their logs.
    ended: Vec<Running>,
}

impl<'a> Group<'a> {
    /// Starts three nodes, and waits until each is at work.
    pub fn new(app: &'a App, flags: &'a dyn Fn(usize) -> Vec<&'static str>) -> Self {
        let mut group = Self { app, nodes: Vec::new(), flags, joined: 0, ended: Vec::new() };
        (0..3).for_each(|_| group.join());
        (0..3).for_each(|index| group.wait_for_work(index));
        group
    }

    pub fn join(&mut self) {
        self.joined += 1;
        self.start(self.joined);
    }

    pub fn start(&mut self, number: usize) {
        let mut flags = (self.flags)(number);
        flags.extend(number.is_multiple_of(2).then_some("--standby"));
        self.nodes.push(Node { number, process: self.app.start(&number.to_string(), &flags) });
    }

    /// Returns the node's number.
    pub fn end(&mut self, index: usize, signal: Signal) -> usize {
        self.signal(index, signal);
        self.wait_for_end(index, signal)
    }

    /// Stops all nodes cleanly, at once. Returns their numbers.
    pub fn stop_all(&mut self) -> Vec<usize> {
        let indices = 0..self.nodes.len();
        indices.clone().for_each(|index| self.signal(index, Signal::TERM));
        indices.map(|_| self.wait_for_end(0, Signal::TERM)).collect()
    }

    pub fn signal(&mut self, index: usize, signal: Signal) {
        let process = &mut self.nodes[index].process;
        process.assert_alive();
        process.signal(signal);
    }

    fn wait_for_end(&mut self, index: usize, signal: Signal) -> usize {
        let Node { number, mut process } = self.nodes.remove(index);
        let finished = process.wait();
        assert!(signal == Signal::KILL || finished.status.success(), "node {number} failed");
        self.ended.push(process);
        number
    }

    /// Deletes the folder of a node that has ended.
    pub fn wipe(&self, number: usize) {
        std::fs::remove_dir_all(self.app.scratch.path(&number.to_string())).unwrap();
    }

    /// Runs a new node until it has read all the input.
    pub fn run_to_end(&self) {
        self.app.run_to_end("last", &(self.flags)(1)).ok();
    }

    /// Fails as soon as any node ends.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        wait_for(what, || {
            self.nodes.iter_mut().for_each(|node| node.process.assert_alive());
            condition(self).then_some(())
        });
    }

    pub fn wait_for_work(&mut self, index: usize) {
        let read = |group: &Self| logged(&group.nodes[index].process.stderr(), "read");
        let before = read(self);
        self.wait_until("a node to commit more", |group| read(group) > before);
    }

    pub fn wait_for_every_partition(&mut self) {
        let beyond = Vec::from_iter(self.app.input.ends().iter().map(|end| end + 1));
        self.wait_until("every partition to move on", |group| group.app.has_read(&beyond));
    }
}
