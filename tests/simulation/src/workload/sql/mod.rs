//! SQL clients. They run transactions on any node's snapshot, single statements on the leader, and
//! changes of tables and users. A user stays logged in for a while, so its login and its rights can
//! go out of date.

pub mod definitions;
mod session;
mod statements;

pub use definitions::{columns, create_all};
use fastrand::Rng;
pub use session::Session;
use sillage_core::{Command, Outcome, Part, Request};
use sillage_proto::Reason;
use sillage_storage::fault::Fault;

use super::Side;
use crate::{
    check,
    env::MILLI,
    ledger,
    model::{
        Caller, USERS, login_of,
        sql::{Answer, Script, Snapshot, Statement},
    },
    paths::Path,
    sim::Sim,
    verdict::Verdict,
};

/// Runs one transaction of the administrator.
pub async fn work(sim: &Sim, random: &mut Rng) -> Verdict {
    let database = sim.latest();
    run(sim, None, statements::transaction(&database, true, random), random).await
}

/// Changes a table or a user, now and then between other statements.
pub async fn define(sim: &Sim, random: &mut Rng) -> Verdict {
    let database = sim.latest();
    let mut statements = definitions::any(&database, random);
    if random.u32(..4) == 0 {
        let mut before = statements::transaction(&database, true, random);
        statements.extend(before.split_off(random.usize(..=before.len())));
        statements.splice(..0, before);
    }
    run(sim, None, statements, random).await
}

/// Runs one transaction of a user, who may first log in again.
pub async fn visit(sim: &Sim, caller: &mut Option<Caller>, random: &mut Rng) -> Verdict {
    if caller.is_none() || random.u32(..5) == 0 {
        *caller = log_in(sim, USERS[random.usize(..USERS.len())]).await?;
    }
    let Some(caller) = caller.clone() else { return Ok(()) };
    let database = sim.latest();
    let statements = match random.u32(..16) {
        0 => vec![definitions::set_password(caller.name, random)],
        1 => definitions::of_users(&database, random),
        _ => statements::transaction(&database, false, random),
    };
    run(sim, Some(caller), statements, random).await
}

pub async fn log_in(sim: &Sim, name: &'static str) -> Verdict<Option<Caller>> {
    let n = sim.fresh_node(Side::Tables).await?;
    sim.on(n, |ledger, process| check::authorized_login(ledger, process.view(), name))
}

async fn run(
    sim: &Sim,
    caller: Option<Caller>,
    statements: Vec<Statement>,
    random: &mut Rng,
) -> Verdict {
    let mut script = Script { caller, statements, snapshot: None };
    let command = session::on_leader(&script.statements).filter(|_| random.u32(..4) > 0);
    // A call of the API brings its password each time, and a session only when it opens.
    if command.is_none() || random.u32(..4) == 0 {
        script.caller.iter_mut().for_each(|caller| caller.password = None);
    }
    match command {
        Some(command) => on_leader(sim, script, command).await,
        None => on_snapshot(sim, script, random).await,
    }
}

/// Makes a request that runs `command`, and tells the ledger that it stands for `script`.
pub fn request_for(sim: &Sim, script: Script, command: Command) -> Request {
    let caller = script.caller.as_ref();
    let user = caller.map_or("admin", |caller| caller.name).into();
    let login = Some(login_of(caller));
    let request = sim.request_with(command, |request| Request { user, login, ..request });
    let token = ledger::token_of(&request).to_owned();
    sim.with(|cluster| cluster.ledger.scripts.insert(token, script.into()));
    request
}

async fn on_leader(sim: &Sim, script: Script, command: Command) -> Verdict {
    let request = request_for(sim, script, command);
    let Outcome { written: Some(written), .. } = sim.retry(&request).await? else { return Ok(()) };
    sim.reach(Path::StatementOnLeader);
    sim.with(|cluster| {
        let token = ledger::token_of(&request);
        let (script, expected) = (&cluster.ledger.scripts[token], &cluster.ledger.expected[token]);
        let at = format!("on the leader at {}", expected.lsn);
        ledger::serializable(script, &at, &[Ok(session::rows_of(&written))], &expected.answers)
    })
}

fn answer<T>(result: sillage_storage::fault::Result<T>) -> Verdict<Result<T, Reason>> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(Fault::Refused(error)) => Ok(Err(error.reason)),
        Err(fault) => Err(fault.into()),
    }
}

async fn on_snapshot(sim: &Sim, mut script: Script, random: &mut Rng) -> Verdict {
    let n = sim.fresh_node(Side::Tables).await?;
    let view = sim.view_on(n);
    let (start, now) =
        sim.with(|cluster| (cluster.nodes[n].starts, cluster.nodes[n].clocks(&cluster.env)));
    let (mut reserved, thought) = (Vec::new(), (10 * MILLI) << random.u32(..5));
    let (session, answers) = 'again: loop {
        let begun =
            Session::begin(view.clone(), script.caller.as_ref(), now.wall, reserved.clone());
        let (mut session, mut answers) = match answer(begun)? {
            Ok(session) => (session, Vec::<Answer>::new()),
            Err(reason) => break (None, vec![Err(reason)]),
        };
        for statement in &script.statements {
            sim.sleep(random.i64(1..thought)).await;
            if !sim.with(|cluster| cluster.nodes[n].lives_since(start)) {
                return Ok(());
            }
            answers.push(answer(session.run(statement))?);
            if let Some(reserve) = session.wants() {
                let Some(outcome) = sim.submit(reserve).await? else { return Ok(()) };
                reserved.push(outcome.reserved);
                sim.reach(Path::NumberReserved);
                continue 'again;
            }
            if answers.last().is_some_and(Result::is_err) {
                break 'again (None, answers);
            }
        }
        break (Some(session), answers);
    };
    let is_refused = session.is_none();
    let prepared = session.map(Session::prepare).transpose()?.flatten();
    script.snapshot = Some(Snapshot { lsn: view.lsn, answers });
    sim.with(|cluster| {
        let is_behind = cluster.ledger.committed() > view.lsn.index();
        cluster.env.reach_if(is_behind && !is_refused && prepared.is_none(), Path::ReadOnlyBehind);
        cluster.env.reach_if(is_refused, Path::RefusedOnSnapshot);
        ledger::serializable_at_snapshot(&cluster.ledger, &script, is_refused || prepared.is_some())
    })?;
    let Some(prepared) = prepared else { return Ok(()) };
    let request = request_for(sim, script, Command::Prepared(prepared.clone()));
    if random.u32(..4) > 0 {
        return sim.retry(&request).await.map(drop);
    }
    // As a large transaction is sent: validated with its first part, and committed with its last.
    let parts =
        [prepared, Box::default()].map(|one| Part { prepared: Some(one), ..Part::default() });
    let outcome = sim.stream_parts(&request, &parts, thought).await?;
    sim.reach_if(outcome.into_result().is_ok(), Path::CommittedInParts);
    Ok(())
}
