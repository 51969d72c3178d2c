//! Changes of a table's definition. The model has no table versions: it rewrites every row at once.

use std::rc::Rc;

use sillage_proto::{
    Reason,
    v1::{AlterTable, ChangeKind, alter_table::Action},
};

use super::{Change, Done, Execution, Field, require, tables::default_of};
use crate::paths::Path;

impl Execution<'_> {
    pub(super) fn alter(&mut self, alter: &AlterTable) -> Done {
        let table = self.table(&alter.table);
        let path = match alter.action.as_ref().expect("it has an action") {
            Action::AddColumn(column) => {
                table.last_column += 1;
                let (id, name) = (table.last_column, column.name.clone());
                Rc::make_mut(&mut table.def).columns.push(column.clone());
                table.reshape(|fields| fields.push(Field { id, name, fill: default_of(column) }));
                Path::ColumnAdded
            }
            Action::DropColumn(column) => {
                let place = table.place(column)?;
                Rc::make_mut(&mut table.def).columns.remove(place);
                table.reshape(|fields| drop(fields.remove(place)));
                Path::ColumnDropped
            }
            Action::RenameColumn(rename) => {
                let place = table.place(&rename.column)?;
                Rc::make_mut(&mut table.def).columns[place].name.clone_from(&rename.name);
                table.reshape(|fields| fields[place].name.clone_from(&rename.name));
                Path::ColumnRenamed
            }
            Action::AlterColumn(alter) => {
                let place = table.place(&alter.column)?;
                Rc::make_mut(&mut table.def).columns[place].default_expression =
                    alter.default_expression().into();
                Path::DefaultChanged
            }
            Action::AddForeignKey(key) => {
                require(table.def.foreign_keys.is_empty(), Reason::AlreadyExists)?;
                Rc::make_mut(&mut table.def).foreign_keys.push(key.clone());
                self.reached.push(Path::ForeignKeyAdded);
                return require(!self.database.has_orphans(), Reason::ConstraintViolated);
            }
            Action::DropConstraint(_) => {
                let dropped = Rc::make_mut(&mut table.def).foreign_keys.pop();
                return require(dropped.is_some(), Reason::UnknownObject);
            }
            action => unreachable!("no client asks for {action:?}"),
        };
        self.reached.push(path);

        for instance in self.database.instances.iter().filter(|one| *one.table == *alter.table) {
            let event = self.next_change(instance, ChangeKind::Schema, None, None);
            self.changes.push(Change { statement: alter.statement.clone(), ..event });
        }
        Ok(())
    }

    pub(super) fn create_trigger(&mut self, table: &str, name: &str) -> Done {
        require(self.table(table).triggers.insert(name.into()), Reason::AlreadyExists)
    }

    pub(super) fn drop_trigger(&mut self, name: &str) -> Done {
        let table = self.database.tables.values_mut().find(|table| table.triggers.contains(name));
        Rc::make_mut(table.ok_or(Reason::UnknownObject)?).triggers.remove(name);
        Ok(())
    }
}
