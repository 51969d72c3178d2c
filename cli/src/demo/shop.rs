//! The demo's workload. Each clerk places, advances and cancels its own orders. So it knows,
//! without asking the cluster, what the tables must hold and how many changes each transaction
//! makes.

use std::collections::BTreeMap;

use fastrand::Rng;
use sillage_client::{
    Transaction, row,
    v1::{Column, ColumnType, Row, TypeKind},
};

/// For each table: its name, its capture instance, and how many leading columns are its key.
pub const TABLES: [(&str, &str, usize); 2] =
    [("orders", "dbo_orders", 1), ("lines", "dbo_lines", 2)];
const ORDERS: usize = 0;
const LINES: usize = 1;

const CUSTOMERS: [&str; 6] = ["Amara", "Björn", "Chen", "Dalia", "Émile", "Farid"];
const PRODUCTS: [(&str, i64); 5] =
    [("anchor", 8900), ("compass", 2450), ("lantern", 1575), ("rope", 990), ("sail", 31000)];
const STATUSES: [&str; 3] = ["placed", "paid", "shipped"];

/// An index into [`TABLES`], and a primary key in that table.
pub type Key = (usize, Vec<i64>);
/// The rows of all tables.
pub type Rows = BTreeMap<Key, Row>;

pub fn key(table: usize, row: &Row) -> Key {
    let columns = row.values.iter().take(TABLES[table].2);
    (table, columns.filter_map(|value| value.as_integer()).collect())
}

/// Creates the tables, with capture enabled.
pub fn setup() -> Transaction {
    let integer = |name| Column::new(name, TypeKind::Int64);
    let text = |name| Column::new(name, TypeKind::Text);
    let cents = ColumnType { precision: Some(12), scale: Some(2), ..TypeKind::Decimal.into() };
    let orders = [integer("id"), text("customer"), text("status"), Column::new("total", cents)];
    let lines = [integer("order_id"), integer("line"), text("product"), integer("quantity")];
    Transaction::new()
        .create_table("orders", orders, ["id"])
        .create_table("lines", lines, ["order_id", "line"])
        .enable_database_capture()
        .enable_capture("orders")
        .enable_capture("lines")
}

pub struct Clerk {
    rng: Rng,
    next_id: i64,
    id_step: i64,
    open: Vec<OpenOrder>,
    /// The clerk's rows, once its transactions so far have committed.
    pub rows: Rows,
}

struct OpenOrder {
    id: i64,
    lines: i64,
    status: usize,
}

impl Clerk {
    /// Clerk `number` of `clerks`, from 0.
    pub fn new(number: i64, clerks: i64) -> Clerk {
        let rng = Rng::with_seed(number as u64);
        Clerk { rng, next_id: 1001 + number, id_step: clerks, open: Vec::new(), rows: Rows::new() }
    }

    /// The next transaction, and the number of rows that it changes.
    pub fn next(&mut self) -> (Transaction, u64) {
        let dice = self.rng.u8(..10);
        if self.open.is_empty() || dice < 4 {
            return self.place();
        }
        let order = self.open.swap_remove(self.rng.usize(..self.open.len()));
        if dice < 9 { self.advance(order) } else { self.cancel(order) }
    }

    /// Frees `rows`, which only the demo's final check needs.
    pub fn forget_rows(&mut self) {
        self.rows.clear();
    }

    fn place(&mut self) -> (Transaction, u64) {
        let (id, count) = (self.next_id, self.rng.i64(1..=3));
        self.next_id += self.id_step;
        let mut cents = 0;
        let lines = Vec::from_iter((1..=count).map(|line| {
            let (product, price) = PRODUCTS[self.rng.usize(..PRODUCTS.len())];
            let quantity = self.rng.i64(1..=5);
            cents += price * quantity;
            row![id, line, product, quantity]
        }));
        let customer = CUSTOMERS[self.rng.usize(..CUSTOMERS.len())];
        let order = row![id, customer, STATUSES[0], format!("{}.{:02}", cents / 100, cents % 100)];
        self.rows.insert(key(ORDERS, &order), order.clone());
        self.rows.extend(lines.iter().map(|line| (key(LINES, line), line.clone())));
        self.open.push(OpenOrder { id, lines: count, status: 0 });
        (Transaction::new().insert("orders", [order]).insert("lines", lines), 1 + count as u64)
    }

    fn advance(&mut self, mut order: OpenOrder) -> (Transaction, u64) {
        order.status += 1;
        let (id, status) = (order.id, STATUSES[order.status]);
        self.rows.entry((ORDERS, vec![id])).and_modify(|row| row.values[2] = status.into());
        if order.status + 1 < STATUSES.len() {
            self.open.push(order);
        }
        (Transaction::new().update("orders", ["status"], [(row![id], row![status])]), 1)
    }

    fn cancel(&mut self, OpenOrder { id, lines, .. }: OpenOrder) -> (Transaction, u64) {
        self.rows.remove(&(ORDERS, vec![id]));
        for line in 1..=lines {
            self.rows.remove(&(LINES, vec![id, line]));
        }
        let keys = (1..=lines).map(|line| row![id, line]);
        (Transaction::new().delete("lines", keys).delete("orders", [row![id]]), 1 + lines as u64)
    }
}
