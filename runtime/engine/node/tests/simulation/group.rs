//! A cooperative consumer group: the coordinator's side, and a member's side.

use std::collections::{BTreeMap, BTreeSet};

use weir_log::ConsumerEvent;
use weir_model::record::time::Millis;

pub const PARTITIONS: u32 = 4;

const SESSION_TIMEOUT: Millis = 700;

/// The group as its coordinator sees it. Every change of members or owners starts a new generation.
#[derive(Default)]
pub struct Group {
    generation: u32,
    last_id: u32,
    members: BTreeMap<u32, MemberEntry>,
}

#[derive(Default)]
struct MemberEntry {
    /// The instance id, if this is a static member.
    instance_id: Option<String>,
    owned: BTreeSet<u32>,
    last_heartbeat_at: Millis,
}

/// All that the coordinator checks before it takes offsets. It does not check who owns the partitions.
#[derive(Clone, Copy)]
pub struct MemberGeneration {
    member: u32,
    generation: u32,
}

impl Group {
    pub fn accepts(&self, metadata: MemberGeneration) -> bool {
        self.members.contains_key(&metadata.member) && metadata.generation == self.generation
    }

    /// Removes the members whose sessions have timed out.
    pub fn expire(&mut self, now: Millis) {
        let gone =
            self.members.extract_if(.., |_, entry| now - entry.last_heartbeat_at > SESSION_TIMEOUT);
        self.generation += gone.count() as u32;
    }

    /// Takes from a member the partitions that `keeps` rejects.
    fn retain(&mut self, member: u32, keeps: impl Fn(&u32) -> bool) {
        let Some(entry) = self.members.get_mut(&member) else { return };
        let owned_before = entry.owned.len();
        entry.owned.retain(keeps);
        if entry.owned.len() < owned_before {
            self.generation += 1;
        }
    }

    /// Adds a member, and returns its id. A static member takes over the partitions of the earlier member
    /// with its instance id, with no rebalance.
    fn join(&mut self, instance_id: Option<String>, now: Millis) -> u32 {
        let is_same = |_: &_, entry: &mut MemberEntry| {
            instance_id.is_some() && entry.instance_id == instance_id
        };
        let owned = self.members.extract_if(.., is_same).next().map(|(_, entry)| entry.owned);
        if owned.is_none() {
            self.generation += 1;
        }
        self.last_id += 1;
        let entry =
            MemberEntry { instance_id, owned: owned.unwrap_or_default(), last_heartbeat_at: now };
        self.members.insert(self.last_id, entry);
        self.last_id
    }

    /// Returns a member's metadata and the partitions that it should have, or `None` if it is no longer a
    /// member. A member is assigned only partitions that no other member owns.
    fn heartbeat(&mut self, member: u32, now: Millis) -> Option<(MemberGeneration, BTreeSet<u32>)> {
        let rank = self.members.keys().position(|&id| id == member)?;
        let share = (rank..PARTITIONS as usize).step_by(self.members.len()).count();
        let is_free =
            |partition: &u32| self.members.values().all(|entry| !entry.owned.contains(partition));
        let lacks = share.saturating_sub(self.members[&member].owned.len());
        let gained = Vec::from_iter((0..PARTITIONS).filter(is_free).take(lacks));
        if !gained.is_empty() {
            self.generation += 1;
        }
        let entry = self.members.get_mut(&member)?;
        entry.owned.extend(gained);
        entry.last_heartbeat_at = now;
        let kept = entry.owned.iter().copied().take(share).collect();
        Some((MemberGeneration { member, generation: self.generation }, kept))
    }
}

/// What a client knows of its group. It learns only by its heartbeats, so what it knows may be stale.
#[derive(Default)]
pub struct Membership {
    instance_id: Option<String>,
    member: Option<u32>,
    metadata: Option<MemberGeneration>,
    /// The partitions that the application has been assigned, and has not given back.
    assigned: BTreeSet<u32>,
    /// The application has been given an assignment under this member's id.
    has_assignment: bool,
    unpolled: Vec<ConsumerEvent>,
    /// What the application has been told to give back.
    revoking: Option<Vec<u32>>,
    /// The client has joined again under a new id while it assigned partitions, and has yet to report the loss.
    has_rejoined: bool,
}

impl Membership {
    pub fn new(instance_id: Option<String>) -> Self {
        Self { instance_id, ..Self::default() }
    }

    /// Sends a heartbeat, and returns whether there is something to poll. A static member that is thrown out
    /// while it `is_rejoining` gives nothing back first, as in librdkafka.
    pub fn heartbeat(&mut self, group: &mut Group, now: Millis, is_rejoining: bool) -> bool {
        let answer = self.member.and_then(|member| group.heartbeat(member, now));
        self.metadata = answer.as_ref().map(|&(metadata, _)| metadata);
        if self.revoking.is_some() || !self.unpolled.is_empty() {
            return false;
        }
        // A partition that was assigned and taken back before the application heard of it needs no revocation.
        if let Some((MemberGeneration { member, .. }, kept)) = &answer {
            group.retain(*member, |partition| {
                kept.contains(partition) || self.assigned.contains(partition)
            });
        }
        if answer.is_some() && self.has_rejoined {
            self.has_rejoined = false;
            self.unpolled.push(ConsumerEvent::Lost);
        }
        match answer {
            None if self.has_assignment && is_rejoining && self.instance_id.is_some() => {
                self.member = Some(group.join(self.instance_id.clone(), now));
                self.has_assignment = false;
                self.has_rejoined = true;
            }
            None if self.has_assignment => {
                self.unpolled = vec![
                    ConsumerEvent::Lost,
                    ConsumerEvent::Revoked(self.assigned.iter().copied().collect()),
                ];
                self.has_assignment = false;
            }
            None => self.member = Some(group.join(self.instance_id.clone(), now)),
            Some((_, kept)) if !self.assigned.is_subset(&kept) => {
                self.unpolled.push(ConsumerEvent::Revoked(
                    self.assigned.difference(&kept).copied().collect(),
                ));
            }
            Some((_, kept)) if self.assigned != kept || !self.has_assignment => {
                self.unpolled.push(ConsumerEvent::Assigned(
                    kept.difference(&self.assigned).copied().collect(),
                ));
            }
            Some(_) => {}
        }
        !self.unpolled.is_empty()
    }

    pub fn poll(&mut self) -> Vec<ConsumerEvent> {
        for event in &self.unpolled {
            if let ConsumerEvent::Assigned(partitions) = event {
                self.assigned.extend(partitions);
                self.has_assignment = true;
            } else if let ConsumerEvent::Revoked(partitions) = event {
                self.revoking = Some(partitions.clone());
            }
        }
        std::mem::take(&mut self.unpolled)
    }

    /// Gives back the partitions that have been revoked, if there are any.
    pub fn complete_revocation(&mut self, group: &mut Group) {
        let Some(partitions) = self.revoking.take() else { return };
        self.assigned.retain(|partition| !partitions.contains(partition));
        if let Some(member) = self.member {
            group.retain(member, |partition| !partitions.contains(partition));
        }
    }

    pub fn leave(&mut self, group: &mut Group) {
        if let Some(member) = self.member.take()
            && group.members.remove(&member).is_some()
        {
            group.generation += 1;
        }
    }

    /// Returns the group metadata for a commit. There is none until the application has had an assignment.
    pub fn metadata(&self) -> Option<MemberGeneration> {
        self.metadata.filter(|_| self.has_assignment)
    }
}
