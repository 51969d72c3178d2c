//! What InnoDB's foreign keys do without the log.

use super::*;

on!(mariadb mysql_8_0 mysql_8_4 mysql_9: [a_cascade_is_in_its_parents_commit]);

mod of_innodb {
    use super::*;
    on!(mariadb mysql_8_4: [a_cascade_that_cannot_be_followed_is_healed, a_copy_ends_equal_under_cascades]);
}

pub const FAMILY: &str = "
    CREATE TABLE parent (id int PRIMARY KEY, code varchar(9) COLLATE utf8mb4_general_ci UNIQUE);
    CREATE TABLE child (parent int, n int, v int, PRIMARY KEY (parent, n),
        FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE grandchild (id int PRIMARY KEY, parent int, n int,
        FOREIGN KEY (parent, n) REFERENCES child (parent, n) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE coded (id int PRIMARY KEY, code varchar(9) COLLATE utf8mb4_general_ci,
        FOREIGN KEY (code) REFERENCES parent (code) ON DELETE SET NULL ON UPDATE CASCADE);
    CREATE TABLE heap (parent int, FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE SET NULL);
    CREATE TABLE tree (id int PRIMARY KEY, up int, FOREIGN KEY (up) REFERENCES tree (id) ON DELETE CASCADE);";

/// The parent `id`, with rows in each of the tables that refer to it.
pub fn household(id: usize) -> String {
    format!(
        "INSERT INTO parent VALUES ({id}, 'c{id}'); INSERT INTO child VALUES ({id}, 1, 0), ({id}, 2, 0); \
         INSERT INTO grandchild VALUES ({id}, {id}, 1); INSERT INTO coded VALUES ({id}, 'C{id}'); \
         INSERT INTO heap VALUES ({id}), ({id});"
    )
}

async fn a_cascade_is_in_its_parents_commit(brand: Brand) {
    let households = String::from_iter((1..7).map(household));
    let tree = "INSERT INTO tree VALUES (1, 1), (2, 1), (3, 2), (4, NULL), (5, 4), (6, NULL); UPDATE tree SET up = 5 WHERE id = 4";
    let mut rig = Rig::start(brand, &[], &format!("{FAMILY} {households} {tree}")).await;
    rig.run("DELETE FROM parent WHERE id = 1").await;
    rig.assert_streamed().await;
    let parent = rig.changes("parent").await.remove(0);
    for (table, count) in [("child", 2), ("grandchild", 1), ("coded", 1), ("heap", 2)] {
        let changes = rig.changes(table).await;
        assert!(
            changes.len() == count && changes.iter().all(|own| own.lsn == parent.lsn),
            "{changes:?}"
        );
    }

    rig.cluster[0].kill();
    rig.cluster[0].start().await;
    // MySQL 9.6 refuses to cascade an update through two keys.
    rig.run(
        "UPDATE IGNORE parent SET id = 20, code = 'new' WHERE id = 2; REPLACE INTO parent VALUES (3, 'c3'); \
         DELETE FROM tree WHERE id IN (1, 3, 4); SET foreign_key_checks = 0; DELETE FROM parent WHERE id = 4; \
         SET foreign_key_checks = 1; RENAME TABLE parent TO elder; ALTER TABLE coded RENAME COLUMN code TO kode; \
         DELETE FROM elder WHERE id = 5; RENAME TABLE elder TO parent",
    )
    .await;
    // More than one step takes, and than one request holds.
    rig.run(&format!(
        "INSERT INTO child SELECT 6, n + 3, 0 FROM {0}; INSERT INTO heap SELECT 6 FROM {1}; \
         INSERT INTO grandchild SELECT n + 100, 6, n + 3 FROM {1}; DELETE FROM parent WHERE id = 6",
        numbers(25_000),
        numbers(700)
    ))
    .await;
    rig.assert_streamed().await;

    rig.source("drop").await;
    assert!(rig.client.get_table("shop.child").await.unwrap().indexes.is_empty());
    assert_eq!(rig.sql("ALTER TABLE shop.grandchild DROP COLUMN parent").await, "");
}

async fn a_cascade_that_cannot_be_followed_is_healed(brand: Brand) {
    let rig = Rig::new(brand, 1, &[]).await;
    rig.run(&format!(
        "{FAMILY} {} {} UPDATE coded SET code = 'ç2' WHERE id = 2",
        household(1),
        household(2)
    ))
    .await;
    let added = rig.add(&["--table", "grandchild", "--table", "coded"]).run().await;
    assert!(added.stderr.contains("--table shop.child"), "{}", added.stderr);
    rig.run("DELETE FROM parent WHERE id = 1").await;
    rig.assert_gap("grandchild", 1, "not mirrored").await;
    assert!(!rig.changes("coded").await.iter().any(is_resync));
    rig.run("DELETE FROM parent").await;
    rig.assert_equal().await;
    assert_eq!(rig.history("coded").await, ["update 1,C1 -> 1,NULL", "update 2,ç2 -> 2,NULL"]);

    rig.run(
        "CREATE TABLE p (e enum('a', 'b') UNIQUE, v varchar(9) COLLATE utf8mb4_roman_ci UNIQUE); \
         CREATE TABLE by_number (id int PRIMARY KEY, e enum('b', 'a'), FOREIGN KEY (e) REFERENCES p (e) ON DELETE CASCADE); \
         CREATE TABLE by_latin (v varchar(9) COLLATE utf8mb4_roman_ci, FOREIGN KEY (v) REFERENCES p (v) ON DELETE CASCADE); \
         INSERT INTO p VALUES ('a', 'u'), ('b', 'x'); INSERT INTO by_number VALUES (1, 'a'), (2, 'b'); \
         INSERT INTO by_latin VALUES ('v'), ('x')",
    )
    .await;
    rig.cluster
        .cli(["source", "alter", "shop", "--table", "by_number", "--table", "by_latin"])
        .run()
        .await
        .success();
    rig.run("DELETE FROM p WHERE e = 'a'").await;
    rig.assert_equal().await;
    assert_eq!(
        [rig.history("by_number").await, rig.history("by_latin").await],
        [["delete 2,b"], ["delete v"]]
    );
}

async fn a_copy_ends_equal_under_cascades(brand: Brand) {
    let (rig, count) = (Rig::new(brand, 1, &[]).await, 6000);
    let from = numbers(count);
    rig.run(&format!(
        "{FAMILY} INSERT INTO parent SELECT n, CONCAT('c', n) FROM {from}; INSERT INTO child SELECT n, 1, 0 FROM {from}; \
         INSERT INTO grandchild SELECT {count} - n, n, 1 FROM {from}; INSERT INTO coded SELECT n, CONCAT('C', n) FROM {from}; \
         INSERT INTO heap SELECT n FROM {from}"
    ))
    .await;
    let writes = async {
        for n in 0..400 {
            let id = n * 2417 % count;
            let change =
                if n % 4 == 0 { "UPDATE parent SET id = -1 - id" } else { "DELETE FROM parent" };
            rig.run(&format!("{change} WHERE id = {id}; DO SLEEP(0.01)")).await;
        }
    };
    tokio::join!(rig.add(&["--all"]).run(), writes).0.success();
    rig.assert_equal().await;
}
