//! One group's part in Kafka's classic protocol of rebalancing.
//!
//! When its members change, all must *join* again. That begins a generation, whose leader is sent every member's
//! subscription. The leader *syncs* the assignments that it has worked out, and once the roster is stored, each member
//! is sent its own. The group is then stable. A member that is not waiting for an answer must send heartbeats.

use std::{collections::HashMap, time::Duration};

use bytes::Bytes;
use sillage_core::state::{GroupMember, Roster};
use sillage_memory::Lease;
use sillage_proto::limits;
use tokio::{sync::oneshot, time::Instant};

use crate::code::{self, Code};

/// The most that the subscriptions of a group's members take, so that its roster can be stored.
const SUBSCRIPTION_BYTES: usize = 16 << 20;

/// How long an empty group waits for more members. Clients also count on such a pause to learn their topics.
const GATHER: Duration = Duration::from_secs(1);

/// An answer that comes later. If the group is forgotten, none does.
pub type Answer<T> = oneshot::Receiver<Result<T, Code>>;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// With the time at which those who have not answered are left out.
    Joining(Instant),
    Syncing(Instant),
    /// The leader has synced.
    Saving,
    Stable,
}

struct Presence {
    heard: Instant,
    join: Option<oneshot::Sender<Result<Joined, Code>>>,
    sync: Option<oneshot::Sender<Result<Bytes, Code>>>,
    _lease: Option<Lease>,
}

pub struct Group {
    pub roster: Roster,
    phase: Phase,
    /// No generation with members begins before this.
    gathered: Instant,
    /// By the member's id.
    present: HashMap<String, Presence>,
}

pub struct Join {
    /// Its id is empty if it is new.
    pub member: GroupMember,
    /// The id that a new member gets.
    pub new_id: String,
    pub protocol_type: String,
    pub lease: Option<Lease>,
}

#[derive(Default)]
pub struct Joined {
    pub generation: i32,
    pub protocol: String,
    pub leader: String,
    pub member: String,
    /// For the leader, each member's id, instance and subscription.
    pub members: Vec<(String, Option<String>, Bytes)>,
}

fn millis(count: u32) -> Duration {
    Duration::from_millis(count.into())
}

impl Presence {
    fn new(heard: Instant) -> Presence {
        Presence { heard, join: None, sync: None, _lease: None }
    }

    fn refuse(&mut self, code: Code) {
        self.join.take().map(|caller| caller.send(Err(code)));
        self.sync.take().map(|caller| caller.send(Err(code)));
    }
}

impl Group {
    pub fn stored(roster: Roster, now: Instant) -> Group {
        let present =
            roster.members.iter().map(|member| (member.id.clone(), Presence::new(now))).collect();
        Group { roster, phase: Phase::Stable, gathered: now, present }
    }

    /// Its state, as Kafka names that.
    pub fn state(&self) -> &'static str {
        match self.phase {
            _ if self.roster.members.is_empty() => "Empty",
            Phase::Joining(_) => "PreparingRebalance",
            Phase::Syncing(_) | Phase::Saving => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    /// What a member tells the leader under the group's assignor.
    pub fn subscription(&self, member: &GroupMember) -> Bytes {
        let mut offered = member.protocols.iter().zip(&member.subscriptions);
        offered
            .find(|(name, _)| **name == self.roster.protocol)
            .map(|(_, own)| own.clone())
            .unwrap_or_default()
    }

    fn hear(
        &mut self,
        member: &str,
        instance: Option<&str>,
        now: Instant,
    ) -> Result<&mut Presence, Code> {
        let is_successor = |own: &GroupMember| {
            instance.is_some() && own.instance.as_deref() == instance && own.id != member
        };
        if self.roster.members.iter().any(is_successor) {
            return Err(code::FENCED_INSTANCE_ID);
        }
        let presence = self.present.get_mut(member).ok_or(code::UNKNOWN_MEMBER_ID)?;
        presence.heard = now;
        Ok(presence)
    }

    fn check(
        &mut self,
        (member, instance): (&str, Option<&str>),
        generation: i32,
        now: Instant,
    ) -> Result<Phase, Code> {
        self.hear(member, instance, now)?;
        if generation == self.roster.generation {
            Ok(self.phase)
        } else {
            Err(code::ILLEGAL_GENERATION)
        }
    }

    fn deadline(&self, now: Instant) -> Instant {
        now + millis(self.roster.members.iter().map(|own| own.rebalance_timeout).max().unwrap_or(0))
    }

    pub fn join(&mut self, join: Join, now: Instant) -> Result<Answer<Joined>, Code> {
        let Join { mut member, new_id, protocol_type, lease } = join;
        match member.id.is_empty() {
            true => member.id = new_id,
            false => _ = self.hear(&member.id, member.instance.as_deref(), now)?,
        }
        let is_other = |own: &&GroupMember| {
            own.id != member.id && (own.instance.is_none() || own.instance != member.instance)
        };
        let others = Vec::from_iter(self.roster.members.iter().filter(is_other));
        let is_shared = |name| others.iter().all(|own| own.protocols.contains(name));
        let bytes = others
            .iter()
            .copied()
            .chain([&member])
            .flat_map(|own| &own.subscriptions)
            .map(Bytes::len);
        if !member.protocols.iter().any(is_shared)
            || !(others.is_empty() || protocol_type == self.roster.protocol_type)
        {
            return Err(code::INCONSISTENT_GROUP_PROTOCOL);
        } else if others.len() >= limits::PARTITIONS || bytes.sum::<usize>() > SUBSCRIPTION_BYTES {
            return Err(code::GROUP_MAX_SIZE_REACHED);
        }
        let (caller, answer) = oneshot::channel();
        let is_repeat = |own: &GroupMember| {
            (&own.id, &own.protocols, &own.subscriptions)
                == (&member.id, &member.protocols, &member.subscriptions)
        };
        match self.roster.members.split_first() {
            None => self.gathered = now + GATHER.min(millis(member.rebalance_timeout)),
            // It has only missed its answer. A leader, though, joins again to assign anew.
            Some((_, rest))
                if rest.iter().any(is_repeat) && !matches!(self.phase, Phase::Joining(_)) =>
            {
                let _ = caller.send(Ok(self.joined(&member.id)));
                return Ok(answer);
            }
            Some(_) => {}
        }
        let presence = Presence { join: Some(caller), _lease: lease, ..Presence::new(now) };
        let members = &mut self.roster.members;
        let place = members.iter().position(|own| !is_other(&own));
        if let Some(mut earlier) = place.and_then(|place| self.present.remove(&members[place].id)) {
            let is_same = place.is_some_and(|place| members[place].id == member.id);
            earlier.refuse(if is_same {
                code::REBALANCE_IN_PROGRESS
            } else {
                code::FENCED_INSTANCE_ID
            });
        }
        self.present.insert(member.id.clone(), presence);
        match place {
            Some(place) => members[place] = member,
            None => members.push(member),
        }
        self.roster.protocol_type = protocol_type;
        self.rebalance(now);
        Ok(answer)
    }

    /// Has all members join again, and begins the next generation once they have.
    fn rebalance(&mut self, now: Instant) {
        if !matches!(self.phase, Phase::Joining(_)) {
            self.phase = Phase::Joining(self.deadline(now));
            for presence in self.present.values_mut() {
                if let Some(caller) = presence.sync.take() {
                    presence.heard = now;
                    let _ = caller.send(Err(code::REBALANCE_IN_PROGRESS));
                }
            }
        }
        if self.present.values().any(|own| own.join.is_none() || now < self.gathered) {
            return;
        }
        self.roster.generation = self.roster.generation.saturating_add(1);
        let members = &self.roster.members;
        let Some(leader) = members.first() else { return self.phase = Phase::Stable };
        let is_shared = |name: &&String| members.iter().all(|own| own.protocols.contains(name));
        self.roster.protocol = leader.protocols.iter().find(is_shared).cloned().unwrap_or_default();
        self.phase = Phase::Syncing(self.deadline(now));
        for member in members {
            let joined = self.joined(&member.id);
            if let Some(presence) = self.present.get_mut(&member.id) {
                presence.heard = now;
                presence.join.take().map(|caller| caller.send(Ok(joined)));
            }
        }
    }

    fn joined(&self, member: &str) -> Joined {
        let Roster { generation, protocol, members, .. } = &self.roster;
        let leader = members.first().map(|own| own.id.clone()).unwrap_or_default();
        let told = if leader == member { &members[..] } else { &[] };
        let members =
            told.iter().map(|own| (own.id.clone(), own.instance.clone(), self.subscription(own)));
        Joined {
            generation: *generation,
            protocol: protocol.clone(),
            leader,
            member: member.into(),
            members: members.collect(),
        }
    }

    /// Also gives the roster, if that is now to be stored.
    pub fn sync(
        &mut self,
        who: (&str, Option<&str>),
        generation: i32,
        mut assignments: HashMap<String, Bytes>,
        now: Instant,
    ) -> Result<(Answer<Bytes>, Option<Roster>), Code> {
        self.heartbeat(who, generation, now)?;
        let (caller, answer) = oneshot::channel();
        self.hear(who.0, who.1, now)?.sync = Some(caller);
        let is_leader = self.roster.members.first().is_some_and(|leader| leader.id == who.0);
        match self.phase {
            Phase::Syncing(_) if is_leader => {
                self.roster.members.iter_mut().for_each(|own| {
                    own.assignment = assignments.remove(&own.id).unwrap_or_default()
                });
                self.phase = Phase::Saving;
                return Ok((answer, Some(self.roster.clone())));
            }
            Phase::Stable => self.assign(now),
            _ => {}
        }
        Ok((answer, None))
    }

    fn assign(&mut self, now: Instant) {
        self.phase = Phase::Stable;
        for member in &self.roster.members {
            if let Some(presence) = self.present.get_mut(&member.id)
                && let Some(caller) = presence.sync.take()
            {
                presence.heard = now;
                let _ = caller.send(Ok(member.assignment.clone()));
            }
        }
    }

    /// Takes the outcome of storing the roster of this generation.
    pub fn saved(&mut self, is_stored: bool, now: Instant) {
        match self.phase {
            Phase::Saving if is_stored => self.assign(now),
            Phase::Saving => self.rebalance(now),
            _ => {}
        }
    }

    pub fn heartbeat(
        &mut self,
        who: (&str, Option<&str>),
        generation: i32,
        now: Instant,
    ) -> Result<(), Code> {
        match self.check(who, generation, now)? {
            Phase::Joining(_) => Err(code::REBALANCE_IN_PROGRESS),
            _ => Ok(()),
        }
    }

    /// A member can still commit while the others join, which is how it hands its partitions over.
    pub fn check_commit(
        &mut self,
        who: (&str, Option<&str>),
        generation: i32,
        now: Instant,
    ) -> Result<(), Code> {
        match self.check(who, generation, now)? {
            Phase::Syncing(_) | Phase::Saving => Err(code::REBALANCE_IN_PROGRESS),
            _ => Ok(()),
        }
    }

    /// A member with an instance can be named by that alone.
    pub fn leave(
        &mut self,
        (member, instance): (&str, Option<&str>),
        now: Instant,
    ) -> Result<(), Code> {
        let named = self.roster.members.iter().find(|own| {
            member.is_empty() && instance.is_some() && own.instance.as_deref() == instance
        });
        let member = named.map_or(member, |own| &own.id).to_owned();
        self.hear(&member, instance, now)?.refuse(code::UNKNOWN_MEMBER_ID);
        self.remove(&[member], now);
        Ok(())
    }

    fn remove(&mut self, members: &[String], now: Instant) {
        self.roster.members.retain(|own| !members.contains(&own.id));
        self.present.retain(|id, _| !members.contains(id));
        self.rebalance(now);
    }

    pub fn expire(&mut self, now: Instant) {
        let is_late = matches!(self.phase, Phase::Joining(deadline) | Phase::Syncing(deadline) if now >= deadline);
        let is_lost = |member: &&GroupMember| {
            self.present.get(&member.id).is_some_and(|own| {
                own.join.is_none()
                    && own.sync.is_none()
                    && (is_late || now >= own.heard + millis(member.session_timeout))
            })
        };
        let lost =
            Vec::from_iter(self.roster.members.iter().filter(is_lost).map(|own| own.id.clone()));
        if !lost.is_empty() || matches!(self.phase, Phase::Joining(_)) {
            self.remove(&lost, now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    enum Doing {
        Nothing,
        Joining(Answer<Joined>),
        Syncing(Answer<Bytes>),
        Reading(Bytes),
    }

    struct Client {
        id: String,
        generation: i32,
        doing: Doing,
    }

    /// Takes the next step of a client as Kafka's own do. A leader assigns each member its place among them.
    fn step(
        client: &mut Client,
        group: &mut Group,
        new_id: String,
        now: Instant,
    ) -> Result<Option<Roster>, Code> {
        let (doing, mut roster) = (std::mem::replace(&mut client.doing, Doing::Nothing), None);
        client.doing = match doing {
            Doing::Nothing => {
                let member = GroupMember {
                    id: client.id.clone(),
                    session_timeout: 100,
                    rebalance_timeout: 300,
                    protocols: vec!["range".into()],
                    ..GroupMember::default()
                };
                Doing::Joining(group.join(
                    Join { member, new_id, protocol_type: "consumer".into(), lease: None },
                    now,
                )?)
            }
            Doing::Joining(mut answer) => match answer.try_recv().ok().transpose()? {
                None => Doing::Joining(answer),
                Some(joined) => {
                    (client.id, client.generation) = (joined.member, joined.generation);
                    let assignments =
                        (0..).zip(joined.members).map(|(n, own)| (own.0, vec![n].into()));
                    let synced = group.sync(
                        (&client.id, None),
                        client.generation,
                        assignments.collect(),
                        now,
                    )?;
                    roster = synced.1;
                    Doing::Syncing(synced.0)
                }
            },
            Doing::Syncing(mut answer) => {
                answer.try_recv().ok().transpose()?.map_or(Doing::Syncing(answer), Doing::Reading)
            }
            reading => {
                group.heartbeat((&client.id, None), client.generation, now).map(|()| reading)?
            }
        };
        Ok(roster)
    }

    #[test]
    fn those_who_start_together_and_one_who_asks_again_share_one_generation() {
        let start = Instant::now();
        let mut group = Group::stored(Roster::default(), start);
        let mut clients =
            [(); 3].map(|()| Client { id: String::new(), generation: 0, doing: Doing::Nothing });
        for turn in 0..90 {
            let (now, client) = (start + millis(10 * turn), &mut clients[turn as usize % 3]);
            if turn == 61 {
                client.doing = Doing::Nothing;
            }
            group.expire(now);
            if step(client, &mut group, turn.to_string(), now).unwrap().is_some() {
                group.saved(true, now);
            }
        }
        assert!(
            clients.iter().all(|own| own.generation == 1 && matches!(own.doing, Doing::Reading(_)))
        );
    }

    #[test]
    fn after_any_comings_and_goings_each_member_has_its_own_assignment() {
        for seed in 0..300 {
            let (random, mut now) = (&mut fastrand::Rng::with_seed(seed), Instant::now());
            let (mut group, mut clients, mut saving) =
                (Group::stored(Roster::default(), now), Vec::new(), Vec::<Roster>::new());
            for turn in 0..1500 {
                let is_calm = turn >= 500;
                now += millis(if is_calm { 1 } else { random.u32(..9) });
                group.expire(now);
                let which = if is_calm { turn } else { random.usize(..) } % clients.len().max(1);
                match if is_calm { 9 } else { random.u8(..40) } {
                    choice if clients.is_empty() || choice < 2 => clients.push(Client {
                        id: String::new(),
                        generation: 0,
                        doing: Doing::Nothing,
                    }),
                    2 => drop(clients.remove(which)),
                    3 => _ = group.leave((&clients.remove(which).id, None), now),
                    _ => match step(&mut clients[which], &mut group, turn.to_string(), now) {
                        Ok(roster) => saving.extend(roster),
                        Err(code::UNKNOWN_MEMBER_ID) => clients[which].id.clear(),
                        Err(code) => assert!(
                            [code::REBALANCE_IN_PROGRESS, code::ILLEGAL_GENERATION].contains(&code)
                        ),
                    },
                }
                if saving
                    .pop_if(|_| is_calm || random.bool())
                    .is_some_and(|own| own.generation == group.roster.generation)
                {
                    group.saved(is_calm || random.u8(..5) > 0, now);
                }
            }
            let place = |client: &Client| {
                if let Doing::Reading(own) = &client.doing { own.first().copied() } else { None }
            };
            let mut places = Vec::from_iter(clients.iter().map(place));
            places.sort_unstable();
            assert!(places.into_iter().eq((0..clients.len() as u8).map(Some)), "seed {seed}");
            assert_eq!(group.state(), "Stable");
        }
    }
}
