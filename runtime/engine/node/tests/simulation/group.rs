//! A cooperative consumer group: the coordinator's side, and a member's.

use std::collections::{BTreeMap, BTreeSet};

use weir_log::Event;
use weir_model::record::time::Millis;

pub const PARTITIONS: u32 = 4;

const SESSION_TIMEOUT: Millis = 700;

#[derive(Default)]
pub struct Group {
    generation: u32,
    last_id: u32,
    seats: BTreeMap<u32, Seat>,
}

#[derive(Default)]
struct Seat {
    /// A static member's name.
    instance: Option<String>,
    owned: BTreeSet<u32>,
    heard_at: Millis,
}

/// All that the coordinator checks before it takes offsets. It does not ask whose partitions they are.
#[derive(Clone, Copy)]
pub struct Ticket {
    member: u32,
    generation: u32,
}

impl Group {
    pub fn admits(&self, ticket: Ticket) -> bool {
        self.seats.contains_key(&ticket.member) && ticket.generation == self.generation
    }

    pub fn expire(&mut self, now: Millis) {
        let gone = self.seats.extract_if(.., |_, seat| now - seat.heard_at > SESSION_TIMEOUT);
        self.generation += gone.count() as u32;
    }

    fn retain(&mut self, member: u32, keeps: impl Fn(&u32) -> bool) {
        let Some(seat) = self.seats.get_mut(&member) else { return };
        self.generation += u32::from(seat.owned.extract_if(.., |at| !keeps(at)).count() > 0);
    }

    /// A static member takes its predecessor's seat, with no rebalance.
    fn join(&mut self, instance: Option<String>, now: Millis) -> u32 {
        let is_same = |_: &_, seat: &mut Seat| instance.is_some() && seat.instance == instance;
        let owned = self.seats.extract_if(.., is_same).next().map(|(_, seat)| seat.owned);
        self.generation += u32::from(owned.is_none());
        self.last_id += 1;
        let seat = Seat { instance, owned: owned.unwrap_or_default(), heard_at: now };
        self.seats.insert(self.last_id, seat);
        self.last_id
    }

    /// What a member should have, if it still is one. It gets only what no other has.
    fn heartbeat(&mut self, member: u32, now: Millis) -> Option<(Ticket, BTreeSet<u32>)> {
        let rank = self.seats.keys().position(|&id| id == member)?;
        let share = (rank..PARTITIONS as usize).step_by(self.seats.len()).count();
        let is_free = |at: &u32| self.seats.values().all(|seat| !seat.owned.contains(at));
        let lacks = share.saturating_sub(self.seats[&member].owned.len());
        let gained = Vec::from_iter((0..PARTITIONS).filter(is_free).take(lacks));
        self.generation += u32::from(!gained.is_empty());
        let seat = self.seats.get_mut(&member)?;
        seat.owned.extend(gained);
        seat.heard_at = now;
        let kept = seat.owned.iter().copied().take(share).collect();
        Some((Ticket { member, generation: self.generation }, kept))
    }
}

/// What a client knows of its group. It learns only by its heartbeats, so that may be stale.
#[derive(Default)]
pub struct Membership {
    instance: Option<String>,
    member: Option<u32>,
    ticket: Option<Ticket>,
    held: BTreeSet<u32>,
    /// The application has been given an assignment under this member's id.
    is_announced: bool,
    unpolled: Vec<Event>,
    /// What the application has been told to give back.
    revoking: Option<Vec<u32>>,
    /// It has joined again under a new id while it held partitions, and has yet to say so.
    has_rejoined: bool,
}

impl Membership {
    pub fn new(instance: Option<String>) -> Self {
        Self { instance, ..Self::default() }
    }

    /// Returns whether there is something to poll. A static member that is thrown out while it
    /// `is_rejoining` gives nothing back first, as in librdkafka.
    pub fn heartbeat(&mut self, group: &mut Group, now: Millis, is_rejoining: bool) -> bool {
        let answer = self.member.and_then(|member| group.heartbeat(member, now));
        self.ticket = answer.as_ref().map(|&(ticket, _)| ticket);
        if self.revoking.is_some() || !self.unpolled.is_empty() {
            return false;
        }
        // What it was given and has lost again before it heard is nothing to the application.
        if let Some((Ticket { member, .. }, kept)) = &answer {
            group.retain(*member, |at| kept.contains(at) || self.held.contains(at));
        }
        if answer.is_some() && std::mem::take(&mut self.has_rejoined) {
            self.unpolled.push(Event::Lost);
        }
        match answer {
            None if self.is_announced && is_rejoining && self.instance.is_some() => {
                self.member = Some(group.join(self.instance.clone(), now));
                (self.is_announced, self.has_rejoined) = (false, true);
            }
            None if self.is_announced => {
                self.unpolled =
                    vec![Event::Lost, Event::Revoked(self.held.iter().copied().collect())];
                self.is_announced = false;
            }
            None => self.member = Some(group.join(self.instance.clone(), now)),
            Some((_, kept)) if !self.held.is_subset(&kept) => {
                self.unpolled.push(Event::Revoked(self.held.difference(&kept).copied().collect()));
            }
            Some((_, kept)) if self.held != kept || !self.is_announced => {
                self.unpolled.push(Event::Assigned(kept.difference(&self.held).copied().collect()));
            }
            Some(_) => {}
        }
        !self.unpolled.is_empty()
    }

    pub fn poll(&mut self) -> Vec<Event> {
        for event in &self.unpolled {
            if let Event::Assigned(partitions) = event {
                self.held.extend(partitions);
                self.is_announced = true;
            } else if let Event::Revoked(partitions) = event {
                self.revoking = Some(partitions.clone());
            }
        }
        std::mem::take(&mut self.unpolled)
    }

    /// Answers the revocation that is pending, if one is.
    pub fn give_back(&mut self, group: &mut Group) {
        let Some(partitions) = self.revoking.take() else { return };
        self.held.retain(|at| !partitions.contains(at));
        if let Some(member) = self.member {
            group.retain(member, |at| !partitions.contains(at));
        }
    }

    pub fn leave(&mut self, group: &mut Group) {
        let seat = self.member.take().and_then(|member| group.seats.remove(&member));
        group.generation += u32::from(seat.is_some());
    }

    pub fn ticket(&self) -> Option<Ticket> {
        self.ticket.filter(|_| self.is_announced)
    }
}
