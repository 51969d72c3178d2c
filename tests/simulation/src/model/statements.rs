//! What a SQL statement does, as `docs/sql.md` specifies it: it writes its rows, runs its cascades,
//! checks foreign keys and then fires triggers. The model assumes that at most one foreign key
//! refers to any table.

use sillage_proto::{Reason, v1::ReferentialAction};

use super::{
    Done, Execution, Row, Value, require,
    sql::{
        Answer, Assign, COLUMNS, ID, N, PARENT, Script, Shape, Statement, TRIGGERS, Write, count,
    },
};
use crate::paths::Path;

/// The rows that one statement, or one of its cascades, has removed from a table and added to it.
struct Transition {
    table: String,
    kind: Write,
    deleted: Vec<Row>,
    inserted: Vec<Row>,
}

impl Assign {
    fn over(&self, old: &Value) -> Value {
        match (self, old) {
            (Assign::To(new), _) => new.clone(),
            (Assign::Add(more), Value::Integer(old)) => Value::Integer(old + more),
            (Assign::Add(_), _) => Value::Null,
        }
    }
}

impl Execution<'_> {
    /// Runs a script's statements, and returns their answers up to and including the first refusal.
    pub fn script(&mut self, script: &Script) -> Vec<Answer> {
        let mut answers = Vec::new();
        for statement in &script.statements {
            let allowed = self.database.allows(script.caller.as_ref(), statement);
            let mut answer = allowed.and_then(|()| self.statement(statement));
            answer.iter_mut().for_each(|rows| rows.sort());
            answers.push(answer);
            if answers.last().is_some_and(Result::is_err) {
                break;
            }
        }
        answers
    }

    fn statement(&mut self, statement: &Statement) -> Answer {
        let transition = match statement {
            Statement::Select(rows, shape) => {
                let found = self.database.found(rows.table, |row| rows.has(row));
                let found = found.into_iter().map(|(row, _)| row);
                return Ok(match shape {
                    Shape::All => found.collect(),
                    Shape::Count => count(found.len()),
                    Shape::First(most) => found.take(*most).collect(),
                });
            }
            Statement::Define(operation) => {
                operation.kind.iter().try_for_each(|kind| self.apply(kind))?;
                return Ok(Vec::new());
            }
            Statement::Insert(table, rows) => self.add(table, rows)?,
            Statement::Update(rows, column, assign) => {
                let found = self.database.found(rows.table, |row| rows.has(row));
                self.set(rows.table, found, column, |old| assign.over(old))?
            }
            Statement::Delete(rows) => {
                self.remove(rows.table, self.database.found(rows.table, |row| rows.has(row)))
            }
        };
        let answer = match transition.kind {
            Write::Insert => count(transition.inserted.len()),
            Write::Update => transition.inserted.clone(),
            Write::Delete => transition.deleted.clone(),
        };
        self.finish(transition, None).map(|()| answer)
    }

    fn add(&mut self, table: &str, rows: &[Row]) -> Result<Transition, Reason> {
        let columns = COLUMNS.map(String::from);
        rows.iter().try_for_each(|row| self.insert(table, &columns, &row[..=N]))?;
        let (table, inserted) = (table.into(), rows.to_vec());
        Ok(Transition { table, kind: Write::Insert, deleted: Vec::new(), inserted })
    }

    fn set(
        &mut self,
        table: &str,
        found: Vec<(Row, usize)>,
        column: &str,
        new: impl Fn(&Value) -> Value,
    ) -> Result<Transition, Reason> {
        let place = self.database.tables[table].place(column)?;
        let (mut values, mut deleted, mut inserted) = (Vec::new(), Vec::new(), Vec::new());
        for (old, at) in found {
            let mut row = old.to_vec();
            row[place] = new(&old[place]);
            values.push((at, row[place..=place].into()));
            deleted.push(old);
            inserted.push(row.into());
        }
        self.rewrite(table, &[column.into()], values)?;
        Ok(Transition { table: table.into(), kind: Write::Update, deleted, inserted })
    }

    fn remove(&mut self, table: &str, found: Vec<(Row, usize)>) -> Transition {
        let deleted = Vec::from_iter(found.into_iter().map(|(row, _)| row));
        for old in &deleted {
            let at = self.database.tables[table].rows.iter().position(|(row, _)| row == old);
            self.delete(table, at.expect("it was found"));
        }
        Transition { table: table.into(), kind: Write::Delete, deleted, inserted: Vec::new() }
    }

    /// Runs the cascades, foreign key checks and triggers that follow a write. `inside` names the
    /// trigger that made the write, if one did.
    fn finish(&mut self, transition: Transition, inside: Option<&str>) -> Done {
        let mut all = vec![transition];
        while let Some(next) = self.cascade(&all[all.len() - 1])? {
            all.push(next);
        }
        self.reached.extend((all.len() > 2).then_some(Path::CascadeOfCascade));
        require(!self.database.has_orphans(), Reason::ConstraintViolated)?;
        for (depth, transition) in all.iter().enumerate() {
            let fired = self.fire(transition, inside)?;
            self.reached.extend((fired && depth > 0).then_some(Path::TriggerOfCascade));
        }
        Ok(())
    }

    fn cascade(&mut self, parents: &Transition) -> Result<Option<Transition>, Reason> {
        let link = self.database.tables.values().find_map(|child| {
            let key =
                child.def.foreign_keys.iter().find(|key| key.parent_table == parents.table)?;
            let is_delete = parents.kind == Write::Delete;
            let action = if is_delete { key.on_delete() } else { key.on_update() };
            Some((child.def.table.clone(), action))
        });
        let Some((child, action)) = link else { return Ok(None) };
        let new_id = |id: &Value| {
            let at = parents.deleted.iter().position(|old| old[ID] == *id)?;
            Some(parents.inserted.get(at)?[ID].clone())
        };
        let lost = parents.deleted.iter().map(|old| &old[ID]);
        let lost = lost.filter(|&id| new_id(id).as_ref() != Some(id));
        let children = lost.flat_map(|id| self.database.found(&child, |row| row[PARENT] == *id));
        let children = Vec::from_iter(children);
        let (path, transition) = match action {
            _ if children.is_empty() => return Ok(None),
            ReferentialAction::Unspecified => return Ok(None),
            ReferentialAction::Restrict => return Err(Reason::ConstraintViolated),
            ReferentialAction::Cascade if parents.kind == Write::Delete => {
                (Path::DeleteCascaded, self.remove(&child, children))
            }
            ReferentialAction::Cascade => {
                let follow = |id: &Value| new_id(id).expect("its parent has moved");
                (Path::KeyCascaded, self.set(&child, children, COLUMNS[PARENT], follow)?)
            }
            ReferentialAction::SetNull | ReferentialAction::SetDefault => {
                (Path::ParentSetNull, self.set(&child, children, COLUMNS[PARENT], |_| Value::Null)?)
            }
        };
        self.reached.push(path);
        Ok(Some(transition))
    }

    /// Does what the body of a trigger in [`TRIGGERS`] says, if one fires.
    fn fire(&mut self, transition: &Transition, inside: Option<&str>) -> Result<bool, Reason> {
        let Transition { table, kind, deleted, inserted } = transition;
        let exists = &self.database.tables[table.as_str()].triggers;
        let fired = TRIGGERS.iter().find(|trigger| {
            exists.contains(trigger.name)
                && trigger.after.contains(kind)
                && inside != Some(trigger.name)
        });
        let Some(name) = fired.map(|trigger| trigger.name) else { return Ok(false) };
        self.reached.push(if inside.is_some() { Path::TriggerNested } else { Path::TriggerFired });
        let transition = match name {
            "tally" => {
                let more = Assign::Add(inserted.len() as i64 - deleted.len() as i64);
                let found = self.database.found("shifts", |row| row[ID] <= Value::Integer(1));
                self.set("shifts", found, COLUMNS[N], |n| more.over(n))?
            }
            "remember" => self.add("history", deleted)?,
            "revise" => {
                let is_new = |row: &Row| inserted.iter().any(|new| new[ID] == row[ID]);
                let found = self.database.found("shifts", is_new);
                self.set("shifts", found, COLUMNS[N], |n| Assign::Add(1).over(n))?
            }
            _ => {
                let is_allowed = inserted.iter().all(|row| row[N] != Value::Integer(3));
                return require(is_allowed, Reason::Raised).map(|()| true);
            }
        };
        self.finish(transition, Some(name)).map(|()| true)
    }
}
