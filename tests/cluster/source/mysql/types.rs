//! Every type and character set, by copy and by stream, against the server's own text of each value.

use fastrand::Rng;

use super::*;

on!(mariadb mysql_8_0 mysql_8_4 mysql_9: [every_value_is_the_same_by_copy_and_by_stream]);

mod of_keys {
    use super::{
        a_key_of_any_type_is_walked_in_the_servers_order, odd_values_compare_as_they_do_there,
    };
    on!(mariadb mysql_8_4: [a_key_of_any_type_is_walked_in_the_servers_order, odd_values_compare_as_they_do_there]);
}

/// Types, each with the literals at its edges, which `|` parts.
pub const EDGES: &[(&str, &str)] = &[
    ("year", "0|1901|2155"),
    ("tinyint", "-128|127|-1"),
    ("tinyint unsigned", "255"),
    ("smallint", "-32768|32767"),
    ("smallint unsigned zerofill", "65535|7"),
    ("mediumint", "-8388608|8388607|-1"),
    ("mediumint unsigned", "16777215"),
    ("int", "-2147483648|-1"),
    ("int unsigned", "4294967295"),
    ("bigint", "-9223372036854775808|9223372036854775807"),
    ("bigint unsigned", "18446744073709551615|9223372036854775808"),
    ("bit(1)", "0|1"),
    ("bit(9)", "511|256"),
    ("bit(63)", "9223372036854775807"),
    ("bit(64)", "18446744073709551615|1"),
    ("decimal(65,30)", "-99999999999999999999999999999999999.999999999999999999999999999999|0"),
    ("decimal(9,9)", "-0.000000001|0.5"),
    ("decimal(10,2) zerofill", "1.5"),
    ("decimal(18)", "-1000000000"),
    ("float", "0.1|16777217|3.4e38|1e-45|-0e0"),
    ("float(7,2)", "12345.67"),
    ("double", "0.1|1.7976931348623157e308|5e-324|-0e0"),
    ("double(12,3)", "0.1"),
    ("date", "'0000-00-00'|'2021-00-05'|'2021-02-31'|'0000-01-01'|'9999-12-31'"),
    ("time", "'-838:59:59'|'838:59:59'|'24:00:00'|'-00:00:01'"),
    ("time(1)", "'-00:00:02.5'|'-00:00:00.1'"),
    ("time(4)", "'-100:00:00.0001'"),
    ("time(6)", "'-00:00:00.000001'|'23:59:59.999999'"),
    ("datetime", "'0000-00-00 00:00:00'|'2021-00-05 01:02:03'|'0001-01-01'"),
    ("datetime(3)", "'2021-03-00 10:00:00.12'"),
    ("datetime(6)", "'9999-12-31 23:59:59.999999'"),
    ("timestamp NULL", "0|'1970-01-01 07:00:01'|'2038-01-19 10:14:07'"),
    ("timestamp(2) NULL", "0|'2020-02-29 23:59:59.5'"),
    ("timestamp(6) NULL", "'2020-01-01 00:00:00.000001'"),
    (
        "enum('a', 'b', 'it''s', 'x\\\\y,', '', 'why?', '😀', '😁')",
        "'b'|'it''s'|4|5|'why?'|'😁'|'😀'|'none'",
    ),
    ("enum('é', 'ü') CHARACTER SET latin1", "'ü'"),
    ("set('a', 'b', '😀', 'c', '😁', 'd', 'e', 'f', 'g')", "'a,c'|''|511|'😁,g'"),
    ("char(5)", "'a  '|' '|'😀'"),
    ("char(255)", "REPEAT('😀', 255)"),
    ("char(3) CHARACTER SET utf16", "'a '"),
    ("char(0)", "''"),
    ("varchar(63)", "'a  '|''|'\\0'"),
    ("varchar(300) CHARACTER SET latin1", "'é€'"),
    ("binary(4)", "x'07000000'|x''|x'20202020'"),
    ("varbinary(4)", "x'00FF00'"),
    ("tinytext", "'é'"),
    ("longtext", "REPEAT('long', 20000)"),
    ("mediumblob", "x'FF00'"),
    ("geometry", "ST_GeomFromText('POINT(1 2)', 4326)|ST_GeomFromText('LINESTRING(0 0, 1 1)')"),
];
pub const OF_MYSQL: &[(&str, &str)] = &[(
    "json",
    "JSON_OBJECT('a', 0.05, 'b', 2e0, 'c', CURDATE(), '', NOW(6))|'null'|'\"\\\\u0001\\\\\"é\\\\n\\\\u007f\"'|\
     JSON_ARRAY(123456789012345678901234567890.10, -1.5, CAST('-100:02:03.4' AS TIME(1)), x'01', \
     CAST(REPEAT('x', 57) AS BINARY), CAST(REPEAT('x', 200) AS BINARY), 18446744073709551615, -32769, 65535, TRUE)|\
     '[1e15, 1e14, 1e-15, 1e-16, -0.0, 1234567890123456.7, 1e300, {}, []]'|JSON_ARRAY(REPEAT('big', 30000), -70000, 1)",
)];
pub const OF_MYSQL_9: &[(&str, &str)] = &[("vector(2)", "TO_VECTOR('[1, 2.5]')")];
pub const OF_MARIADB: &[(&str, &str)] = &[
    ("json", "'{\"a\":  1}'"),
    (
        "uuid",
        "'123e4567-e89b-12d3-a456-426655440000'|'01890a5d-ac96-774b-bcce-b302099a8057'|'00000000-0000-0000-0000-000000000000'",
    ),
    ("inet4", "'10.0.0.0'"),
    ("inet6", "'2001:db8::'|'::1'"),
    ("text COMPRESSED", "''|'short'|REPEAT('é', 5000)"),
    ("varchar(255) CHARACTER SET latin1 COMPRESSED", "REPEAT('é', 255)"),
];

/// A literal that a column of this type takes, if need be by cutting it.
pub fn literal(random: &mut Rng, declared: &str) -> String {
    let base = declared.split(['(', ' ']).next().unwrap();
    let fraction = random.u32(..1_000_000) / 10u32.pow(random.u32(..7));
    let time = format!("{}:{}.{fraction:06}", random.u8(..60), random.u8(..60));
    let date = format!("{}-{}-{}", random.u32(1971..2038), random.u8(1..13), random.u8(1..29));
    let text = String::from_iter(
        (0..random.usize(..7))
            .map(|_| random.choice("aBcZé€😀 ".chars().collect::<Vec<_>>()).unwrap()),
    );
    let double = format!("{}e{}", random.i64(..) >> random.u32(..63), random.i32(-30..10));
    match base {
        "decimal" => format!("{}.{}", random.i64(..) >> random.u32(..64), random.u64(..)),
        "float" | "double" => double,
        "year" => random.u32(1901..2156).to_string(),
        "date" => format!("'{date}'"),
        "time" => format!(
            "'{}{}:{time}'",
            ["", "-"][random.usize(..2)],
            random.u32(..838) >> random.u32(..9)
        ),
        "datetime" | "timestamp" => format!("'{date} {}:{time}'", random.u8(..24)),
        "enum" | "set" => random.u8(..4).to_string(),
        "json" => format!(
            "JSON_OBJECT('{text}', JSON_ARRAY({double}, {}), 'k', '{text}')",
            random.i64(..) >> random.u32(..64)
        ),
        "geometry" | "vector" | "uuid" | "inet4" | "inet6" => "NULL".into(),
        _ if base.ends_with("int") || base == "bit" => {
            (random.i64(..) >> random.u32(..64)).to_string()
        }
        _ => format!("'{text}'"),
    }
}

async fn every_value_is_the_same_by_copy_and_by_stream(brand: Brand) {
    let flags = ["--default-time-zone=+07:00", "--sql-mode=ALLOW_INVALID_DATES"];
    let (rig, mut random) = (Rig::new(brand, 1, &flags).await, Rng::with_seed(1));
    let own = match brand {
        Brand::MariaDb => OF_MARIADB.into(),
        Brand::Mysql(9) => [OF_MYSQL, OF_MYSQL_9].concat(),
        Brand::Mysql(_) => OF_MYSQL.into(),
    };
    let types = [EDGES, &own].concat();
    let columns =
        String::from_iter(types.iter().enumerate().map(|(n, own)| format!(", c{n} {}", own.0)));
    rig.run(&format!("CREATE TABLE typed (id int PRIMARY KEY{columns})")).await;
    for id in 0..150 {
        let value = |(declared, edges): &(&str, &str)| match edges.split('|').nth(id) {
            Some(edge) => format!(", {edge}"),
            None if random.u8(..10) == 0 => ", NULL".into(),
            None => format!(", {}", literal(&mut random, declared)),
        };
        rig.run(&format!(
            "INSERT INTO typed VALUES ({id}{})",
            String::from_iter(types.iter().map(value))
        ))
        .await;
    }

    let sql = "SELECT character_set_name FROM information_schema.character_sets WHERE character_set_name <> 'binary'";
    let charsets = rig.run(sql).await;
    assert!(charsets.len() >= 39);
    let columns = String::from_iter(
        charsets.iter().map(|name| format!(", `{name}` mediumtext CHARACTER SET {name}")),
    );
    let all = String::from_iter(
        ('('..'\u{10400}').chain('😀'..'😐').chain(['\u{10FFFF}']).filter(|c| *c != '\\'),
    );
    let converted =
        String::from_iter(charsets.iter().map(|name| format!(", CONVERT(@all USING {name})")));
    rig.run(&format!(
        "CREATE TABLE texts (id int PRIMARY KEY{columns}); SET @all = '{all}\\\\'; INSERT INTO texts VALUES (0{converted})"
    ))
    .await;
    if brand == Brand::MariaDb {
        rig.run(
            "SET GLOBAL mysql56_temporal_format = OFF; CREATE TABLE old (id int, a time, b datetime, c timestamp NULL); \
             SET GLOBAL mysql56_temporal_format = ON; INSERT INTO old VALUES (0, '-838:01:02', '2021-00-05 01:02:03', '2020-01-01')",
        )
        .await;
    }
    rig.add(&["--all"]).run().await.success();
    rig.assert_streamed().await;

    // Each row is logged again, and then by a table that only the log has defined, and which has no key.
    rig.run("UPDATE typed SET id = id + 1000; UPDATE texts SET id = 1").await;
    if brand == Brand::MariaDb {
        rig.run("UPDATE old SET id = 1").await;
    }
    let columns =
        String::from_iter(types.iter().enumerate().map(|(n, own)| format!(", c{n} {}", own.0)));
    rig.run(&format!("CREATE TABLE heap (id int{columns})")).await;
    rig.settle().await;
    rig.run("INSERT INTO heap SELECT * FROM typed; DELETE FROM heap WHERE id % 3 = 0; UPDATE heap SET id = -id").await;
    rig.run(
        "SET GLOBAL binlog_row_metadata = 'FULL'; UPDATE typed SET id = id + 1000 WHERE id < 1020",
    )
    .await;
    rig.assert_streamed().await;
    assert_eq!(rig.history("typed").await.len(), 2 * 170);
}

/// Keys, each with its value in the row `n`. The first page of a walk has 1,024 rows.
const KEYS: [(&str, &str); 15] = [
    ("varchar(20) COLLATE utf8mb4_general_ci", "CONCAT(ELT(n % 4 + 1, 'a', 'B', 'é', 'Z'), n)"),
    ("varchar(20) CHARACTER SET latin1", "CONCAT(ELT(n % 3 + 1, 'a', 'Ö', '€'), n)"),
    ("char(8) CHARACTER SET sjis", "CONCAT(ELT(n % 3 + 1, 'a', '表', 'ｱ'), n)"),
    ("varchar(8) CHARACTER SET utf16", "CONCAT(ELT(n % 2 + 1, 'a', '😀'), n)"),
    ("binary(4)", "CHAR(n * 256)"),
    ("bigint unsigned", "18446744073709551615 - n"),
    ("decimal(40,20)", "1 + n * 0.00000000000000000001"),
    ("float", "n * 0.1"),
    ("bit(16)", "n"),
    ("time(1)", "SEC_TO_TIME((n - 1050) * 900.5)"),
    ("date", "CONCAT(2000 + n DIV 13, '-', n % 13, '-00')"),
    ("timestamp(3)", "FROM_UNIXTIME(1 + n * 1.001)"),
    ("enum('z', 'a', 'm')", "n % 3 + 1"),
    ("set('z', 'a', 'm')", "n % 8"),
    ("year", "IF(n % 2, 0, 2000)"),
];

async fn a_key_of_any_type_is_walked_in_the_servers_order(brand: Brand) {
    let rig = Rig::new(brand, 1, &["--default-time-zone=+07:00", "--sql-mode="]).await;
    for (at, (key, value)) in KEYS.iter().enumerate() {
        let order = if at % 2 == 0 { "k, m" } else { "k DESC, m" };
        rig.run(&format!(
            "CREATE TABLE t{at} (k {key} NOT NULL, m int, v int, PRIMARY KEY ({order})); \
             INSERT INTO t{at} SELECT {value}, n, 0 FROM {}",
            numbers(1100)
        ))
        .await;
    }
    rig.add(&["--all"]).run().await.success();
    for at in 0..KEYS.len() {
        rig.run(&format!(
            "DELETE FROM t{at} WHERE m % 100 = 7; UPDATE t{at} SET v = 1 WHERE m % 100 = 8"
        ))
        .await;
    }
    rig.run("UPDATE t0 SET k = UPPER(k) WHERE m < 4; DELETE FROM t0 WHERE k = 'a0'").await;
    rig.assert_streamed().await;
    let compared = rig.client.verify_job("shop", false).await.unwrap().tables;
    assert!(compared.iter().skip(1).all(|table| table.rows == 1089), "{compared:?}");

    rig.run("SET sql_log_bin = 0; UPDATE t0 SET k = 'b1' WHERE k = 'B1'; SET sql_log_bin = 1")
        .await;
    rig.source("recopy").await;
    rig.assert_equal().await;
    let changes = rig.changes("t0").await;
    let healed = Vec::from_iter(changes.iter().filter(|own| is_resync(own)).map(describe));
    assert_eq!(healed, ["delete B1,1,0", "insert b1,1,0"]);
}

async fn odd_values_compare_as_they_do_there(brand: Brand) {
    let setup = "CREATE TABLE t (d date PRIMARY KEY, t time(1), v varchar(9), e enum('z', 'a')); INSERT INTO t VALUES \
        ('0000-00-00', '100:00:00', 'a', 'z'), ('2021-00-05', '-00:00:02.5', 'A', 'a'), ('2020-12-31', '25:00:00', 'b', 'a'), \
        ('2021-01-01', '-01:00:00', 'c', 'a'), ('2021-02-00', '12:00:00', 'd', 'a')";
    let rig = Rig::start(brand, &["--sql-mode="], setup).await;
    for query in [
        "SELECT d FROM shop.t ORDER BY d",
        "SELECT d FROM shop.t ORDER BY t",
        "SELECT d FROM shop.t WHERE d < '2021-01-01' ORDER BY t",
        "SELECT d FROM shop.t WHERE d > '2020-12-31' AND d < '2021-02-01' ORDER BY d",
        "SELECT min(d), max(d) FROM shop.t WHERE t > '00:00:00' AND e = 'a'",
    ] {
        assert_eq!(rig.sql(query).await, rig.run(query).await.join(" "), "{query}");
    }
    assert_eq!(rig.sql("SELECT t FROM shop.t WHERE d::text = '0000-00-00'").await, "100:00:00");
    assert!(rig.sql("SELECT d FROM shop.t WHERE v = 'a'").await.contains("COLLATE \"C\""));
    assert_eq!(rig.sql("SELECT d FROM shop.t WHERE v COLLATE \"C\" = 'A'").await, "2021-00-05");
}
