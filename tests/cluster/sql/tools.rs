//! The programs that people look at a database with. Each prints the same of Sillage as of PostgreSQL, when both have
//! the tables of `tests/sql/tools/schema.sql`.

use super::*;

/// Runs the command that `make` gives for a port and a user on both servers. Gives what it printed.
async fn same_output(make: impl Fn(u16, &str) -> Command) -> String {
    let (cluster, postgres) = tokio::join!(Cluster::start(BINARY, 1), Postgres::start());
    for statement in ["CREATE USER admin SUPERUSER", "CREATE DATABASE main"] {
        postgres.connect().await.batch_execute(statement).await.unwrap();
    }
    let run = async |port| {
        psql(port, "admin", "main", sql_path("tools/schema.sql")).await;
        stdout(&mut make(port, "admin")).await
    };
    let (ours, theirs) = tokio::join!(run(cluster[0].sql_port()), run(postgres.port()));
    ours.lines().zip(theirs.lines()).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
    assert_eq!(ours, theirs);
    ours
}

fn psql_of(folder: PathBuf, port: u16, user: &str) -> Command {
    let mut psql = libpq(folder.join("psql"), port, user, "main");
    psql.args(["--no-psqlrc", "--set=ON_ERROR_STOP=1"]);
    psql
}

#[tokio::test]
#[ignore = "needs PostgreSQL, and psql of two releases"]
async fn psql_lists_describes_and_copies() {
    for folder in [PathBuf::new(), path_from("SILLAGE_TEST_NEWEST_POSTGRES")] {
        let output = same_output(|port, user| {
            let mut psql = psql_of(folder.clone(), port, user);
            psql.arg("--file").arg(sql_path("tools/psql.sql"));
            psql
        });
        assert!(output.await.contains("\"orders_customer_fkey\" FOREIGN KEY (customer)"));
        // These name the server's own databases, users and storage.
        let (cluster, ..) = start_sql().await;
        let mut psql = psql_of(folder, cluster[0].sql_port(), "admin");
        let commands = ["\\l", "\\dn", "\\du", "\\dt+", "\\d+ t"]
            .map(|command| format!("--command={command}"));
        let output = stdout(psql.arg("--no-align").args(commands)).await;
        for line in [
            "main|admin|UTF8|",
            "dbo|admin",
            "admin|Superuser",
            "dbo|t|table|admin|permanent",
            "id|bigint||not null||plain",
        ] {
            assert!(output.contains(line), "{line} in {output}");
        }
    }
}

async fn with_python(tool: &str, expected: &str) {
    let output = same_output(|port, user| {
        let mut python = libpq(path_from("SILLAGE_TEST_TOOLS_PYTHON"), port, user, "main");
        python.env("PYTHONUTF8", "1").arg(sql_path("tools/with_python.py")).arg(tool);
        python
    });
    assert!(output.await.contains(expected));
}

#[tokio::test]
#[ignore = "needs PostgreSQL, and a Python with tests/sql/tools/requirements.txt in SILLAGE_TEST_TOOLS_PYTHON"]
async fn sqlalchemy_reflects_and_pandas_reads() {
    for driver in ["psycopg", "psycopg2"] {
        with_python(driver, "'referred_table': 'customers'").await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL, and a Python with tests/sql/tools/requirements.txt in SILLAGE_TEST_TOOLS_PYTHON"]
async fn asyncpg_resets_the_connections_of_its_pool() {
    with_python("asyncpg", "Björn\nTrue\n").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL, and a Python with tests/sql/tools/requirements.txt in SILLAGE_TEST_TOOLS_PYTHON"]
async fn polars_reads_through_connectorx_and_adbc() {
    for engine in ["connectorx", "adbc"] {
        with_python(engine, "datetime.time(14, 30)").await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL, a JDK and Debezium's jars, which have pgJDBC"]
async fn pgjdbc_reads_the_metadata_of_tables_columns_and_keys() {
    let java = Java::compile("WithJdbc", include_str!("../../sql/tools/WithJdbc.java")).await;
    let output = same_output(|port, user| {
        let mut command = java.command();
        command.arg(format!("jdbc:postgresql://127.0.0.1:{port}/main")).arg(user);
        command
    });
    assert!(output.await.contains("orders|total|2|numeric|10|2|"));
}

async fn copied(sql: &Sql, copy: &str) -> Result<Vec<bytes::Bytes>, String> {
    let code = |error: tokio_postgres::Error| error.code().expect(copy).code().to_owned();
    sql.0.copy_out(copy).await.map_err(code)?.try_collect().await.map_err(code)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn copy_to_sends_the_messages_that_postgres_does() {
    let (cluster, postgres) = tokio::join!(Cluster::start(BINARY, 1), Postgres::start());
    let (ours, theirs) = (
        Sql::open(&cluster[0]).await,
        Sql::connect(postgres.port(), Postgres::USER, Postgres::DATABASE).await,
    );
    let random = &mut fastrand::Rng::with_seed(1);
    let pieces = [
        "a", " ", ",", "|", "\"", "''", "\\\\", ".", "N", "\\n", "\\r", "\\t", "\\b", "\\013", "é",
        "nil",
    ];
    let mut text =
        || String::from_iter((0..random.usize(..4)).map(|_| random.choice(pieces).unwrap()));
    let rows = Vec::from_iter(
        (0..300).map(|id| format!("({id}, E'{}', nullif(E'{}', 'a'))", text(), text())),
    )
    .join(", ");
    for sql in [&ours, &theirs] {
        sql.run(include_str!("../../sql/tools/schema.sql")).await;
        sql.run(&format!("CREATE TABLE texts (id int PRIMARY KEY, a text, \"b,\" text); INSERT INTO texts VALUES {rows}, (300, '\\.', '\\N')")).await;
    }
    let sources = [
        "texts",
        "texts (a)",
        "(SELECT a FROM texts WHERE false)",
        "(SELECT *, ARRAY[note, NULL] AS a FROM shop.orders ORDER BY 1)",
    ];
    let options = [
        "",
        "BINARY",
        "(FORMAT binary)",
        "CSV",
        "CSV HEADER",
        "(HEADER, DELIMITER '|', NULL 'nil')",
        "CSV FORCE QUOTE *",
        "(FORMAT csv, QUOTE '.', ESCAPE '\\', NULL 'nil', FORCE_QUOTE (a), HEADER true, ENCODING 'UTF8')",
    ];
    for copy in sources
        .iter()
        .flat_map(|source| options.map(|options| format!("COPY {source} TO STDOUT {options}")))
    {
        assert_eq!(copied(&ours, &copy).await, Ok(copied(&theirs, &copy).await.unwrap()), "{copy}");
    }
    for wrong in [
        "texts TO STDOUT (HEADER match)",
        "texts TO STDOUT (FORMAT csv, FORCE_NULL (a))",
        "(SELECT 1 / (id - 200) FROM texts) TO STDOUT",
        "nowhere TO STDOUT",
    ] {
        for sql in [&ours, &theirs] {
            assert!(copied(sql, &format!("COPY {wrong}")).await.is_err(), "{wrong}");
            assert_eq!(sql.rows("SELECT 1").await, ["1"]);
        }
    }
}

#[tokio::test]
async fn pg_catalog_shows_only_what_the_user_may_see() {
    let (cluster, _, admin) = start_sql().await;
    admin.run(
        "CREATE USER ada; CREATE USER bo; CREATE TABLE secret (id int PRIMARY KEY, pin int DEFAULT 1234 CHECK (pin > 0));
         CREATE TABLE shown (id int REFERENCES secret); CREATE VIEW hidden AS SELECT pin FROM secret;
         CREATE VIEW loop AS SELECT attname FROM pg_attribute; GRANT SELECT ON shown TO ada; GRANT SELECT ON loop TO ada",
    )
    .await;
    let ada = Sql::connect(cluster[0].sql_port(), "ada", "main").await;
    assert_eq!(ada.rows("SELECT relname FROM pg_class ORDER BY 1").await, ["loop", "shown"]);
    assert_eq!(ada.rows("SELECT attname FROM pg_attribute ORDER BY 1").await, ["attname", "id"]);
    assert_eq!(ada.rows("SELECT rolname FROM pg_roles ORDER BY 1").await, ["ada", "admin"]);
    let by_number = "SELECT count(*) FROM generate_series(16384, 16500) n WHERE pg_get_constraintdef(n) IS NOT NULL
        OR pg_get_indexdef(n) IS NOT NULL OR pg_get_viewdef(n) LIKE '%secret%' OR n::regclass::text LIKE 'secret%'";
    for count in [
        "SELECT count(*) FROM pg_constraint",
        "SELECT count(*) FROM pg_attrdef",
        "SELECT count(to_regclass('secret'))",
        by_number,
    ] {
        assert_eq!(ada.rows(count).await, ["0"], "{count}");
        assert_ne!(admin.rows(count).await, ["0"], "{count}");
    }
    ada.refused("SELECT 'secret'::regclass", "42P01").await;
    ada.refused("COPY secret TO STDOUT", "42501").await;
}
