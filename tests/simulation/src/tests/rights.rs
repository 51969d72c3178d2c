//! Scripts in which a user's rights change under its transaction.

use sillage_core::{Command, Part, Request};
use sillage_proto::Reason;

use super::script::play_with_sql;
use crate::{
    model::{
        Value,
        sql::{Script, Snapshot, Statement},
    },
    workload::{
        requests::refusal,
        schema::operation,
        sql::{Session, definitions::membership, log_in, request_for},
        write,
    },
};

#[test]
fn a_revoke_between_the_parts_of_a_commit_refuses_it() {
    play_with_sql(async |sim| {
        let caller = log_in(sim, "kim").await?;
        let view = sim.fresh_view().await?;
        let row = [Value::Integer(9), Value::Null, Value::Null].into();
        let statements = vec![Statement::Insert("teams", vec![row])];
        let mut session = Session::begin(view.clone(), caller.as_ref(), 0, Vec::new())?;
        let answers = vec![Ok(session.run(&statements[0])?)];
        let first = session.prepare()?.expect("it has written");
        let script =
            Script { caller, statements, snapshot: Some(Snapshot { lsn: view.lsn, answers }) };
        let (whole, leader) =
            (request_for(sim, script, Command::Prepared(first.clone())), sim.leader().await);
        let send = async |ordinal, prepared| {
            let part =
                Part { ordinal, commit: ordinal == 1, prepared: Some(prepared), ..Part::default() };
            let request = Request { command: Some(Command::Part(part)), ..whole.clone() };
            refusal(&sim.call(leader, &request).await)
        };

        assert_eq!(send(0, first).await, None);
        sim.commit(write(vec![operation(membership("kim", true))])).await?;
        assert_eq!(send(1, Box::default()).await, Some(Reason::Conflict));
        Ok(())
    });
}
