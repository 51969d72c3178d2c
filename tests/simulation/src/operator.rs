//! The operator, who changes the members during a storm, one change at a time.

use fastrand::Rng;
use sillage_core::replication::{Member, MemberEdit, Members, Seat};

use crate::{
    cluster::{Cluster, Lifecycle, TICK, place_of},
    env::MILLI,
    event::{Event, Thread},
    paths::Path,
    sim::Sim,
    verdict::Verdict,
};

/// Adds, removes or replaces a member, or transfers the leadership.
pub async fn round(sim: &Sim, random: &mut Rng) -> Verdict {
    let members = sim.with(|cluster| {
        let (list, live) = (cluster.newest_list()?, cluster.members());
        // The list may be stale, as the nodes that know a newer one may be down.
        let is_live = |member: &Member| live.contains(&place_of(member.id));
        (list.list.len() == live.len() && list.list.iter().all(is_live)).then_some(list)
    });
    let Some(members) = members else { return Ok(()) };
    let (n, all_agree) = sim.with(|cluster| (cluster.any_member(), cluster.all_know(&members)));
    let (voters, size) = (members.voters().count(), members.list.len());
    match random.u32(..6) {
        0 | 1 if size == 1 => {
            join(sim, None, Seat::Learner).await?;
            join(sim, None, Seat::Learner).await?;
            sim.reach(Path::GrewFromOneToThree);
        }
        0 if size < 5 => {
            let seat = if random.u32(..4) == 0 { Seat::Replica } else { Seat::Learner };
            join(sim, None, seat).await?;
        }
        1 | 2 if voters > 1 => remove(sim, n).await,
        3 if voters >= 3 && all_agree => {
            sim.with(|cluster| cluster.retire(n));
            let name = sim.with(|cluster| cluster.nodes[n].name.clone());
            join(sim, Some(name), Seat::Learner).await?;
            sim.reach(Path::DiskEmptied);
        }
        _ => sim.with(|cluster| cluster.hand_over(random.bool().then_some(n))),
    }
    Ok(())
}

/// Adds a node with an empty disk, in place of any that has its name.
async fn join(sim: &Sim, name: Option<String>, seat: Seat) -> Verdict {
    let n = sim.with(|cluster| cluster.add_node(name));
    let member = sim.with(|cluster| cluster.nodes[n].as_member(seat));
    sim.with(|cluster| cluster.env.tell(format!("{} joins as {}", member.id, member.name)));
    loop {
        sim.with(|cluster| cluster.ask_leader(&MemberEdit::Add(member.clone())));
        let list = sim.with(|cluster| cluster.newest_list());
        if let Some(list) = list.filter(|list| list.get(member.id).is_some()) {
            sim.reach(Path::MemberAdded);
            return sim.with(|cluster| {
                cluster.env.schedule(cluster.env.now, Event::Start(n));
                Ok(cluster.nodes[n].format(list)?)
            });
        }
        sim.sleep(TICK).await;
    }
}

/// Removes a member. Its process runs on for a while, as a real one does until it notices.
async fn remove(sim: &Sim, n: usize) {
    let id = sim.with(|cluster| cluster.nodes[n].id);
    sim.with(|cluster| cluster.env.tell(format!("{id} is to be removed")));
    while sim.with(|cluster| cluster.ask_leader(&MemberEdit::Remove(id))) != Some(true) {
        sim.sleep(TICK).await;
    }
    sim.sleep(sim.random().i64(1..1500 * MILLI)).await;
    sim.reach(Path::MemberRemoved);
    sim.with(|cluster| cluster.retire(n));
}

impl Cluster {
    /// The members as each running node knows them.
    fn lists(&self) -> impl Iterator<Item = &Members> {
        self.nodes.iter().filter_map(|node| Some(&*node.process.as_ref()?.status.members))
    }

    fn newest_list(&self) -> Option<Members> {
        self.lists().max_by_key(|list| list.index).cloned()
    }

    /// Whether all nodes run and know this list. Only then is it certainly safe to lose a disk.
    fn all_know(&self, members: &Members) -> bool {
        let live = self.nodes.iter().filter(|node| node.lifecycle != Lifecycle::Gone).count();
        let agree = self.lists().filter(|list| *list == members).count();
        agree == live && agree == members.list.len()
    }

    /// Takes a step towards `edit`, and returns whether it is complete. `None` if no leader serves,
    /// or the leader refuses.
    fn ask_leader(&mut self, edit: &MemberEdit) -> Option<bool> {
        let n = self.leader().filter(|&n| self.serving(n).is_some())?;
        self.wake(n, Thread::Replica);
        self.nodes[n].process.as_mut()?.replica.change_members(edit).ok()
    }

    fn hand_over(&mut self, to: Option<usize>) {
        let to = to.map(|to| self.nodes[to].id);
        let Some(n) = self.leader().filter(|&n| self.serving(n).is_some()) else { return };
        self.wake(n, Thread::Replica);
        if self.nodes[n].process.as_mut().is_some_and(|process| process.replica.hand_over(to)) {
            self.env.tell(format!("{} hands over", self.nodes[n].id));
            self.env.reach(Path::HandOver);
        }
    }
}
