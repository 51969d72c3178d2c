//! Makes texts for the tables `t (id, v, s)` and `u (id, t, "V")`. Every query has a total order.

use fastrand::Rng;

/// What is sent before the server is ready again.
#[derive(Clone, Debug)]
pub struct Round {
    pub statements: Vec<String>,
    /// Whether each is a text of its own in the extended protocol, and not part of one query string.
    pub is_batch: bool,
}

/// The words that start a statement in either dialect.
const STARTERS: &str = "abort alter begin call commit copy declare delete deny drop exec execute \
    if insert merge option output print raiserror reset return revoke rollback set show start \
    throw truncate update use while";

/// Before another statement, each of these is no alias: it can make the text a script of T-SQL.
const SCRIPT_WORDS: [&str; 6] = ["begin", "if", "print", "return", "set", "use"];

/// `?` is a table's alias and `!` a column's, `#` a key, `%` a number, and `^` a condition.
const WRITES: &[&str] = &[
    "DELETE FROM t ? WHERE ?.id = #",
    "DELETE FROM t ? WHERE ^",
    "DELETE FROM u ?",
    "DELETE FROM t AS ? WHERE ^ RETURNING id !, v::text",
    "DELETE FROM t USING u ? WHERE ?.t = t.id AND ?.id = #",
    "UPDATE t ? SET v = % WHERE ?.id = #",
    "UPDATE t SET v = v - 15 WHERE id = #",
    "UPDATE t SET v = %, s = CAST(% AS text) WHERE ^ RETURNING v = 10, 1::bigint, s AS Name",
    "UPDATE t SET v = ?.\"V\" FROM u ? WHERE ?.id = t.id",
    "INSERT INTO t VALUES (#, %, NULL)",
    "INSERT INTO t VALUES (1#, '7', E'a\\tb\\'') RETURNING *",
    "INSERT INTO t (id, v) SELECT id + 30, % ! FROM u ? WHERE id < #",
    "INSERT INTO t AS ? VALUES (#, %) ON CONFLICT (id) DO UPDATE SET v = ?.v + excluded.v",
    "INSERT INTO t VALUES (#), (1#) ON CONFLICT DO NOTHING RETURNING id",
    "DELETE FROM t /* a; /* b' */ */ -- c;\n WHERE s = $q$;'$q$ OR id = #",
    "TRUNCATE u",
    "CREATE TABLE w (id int GENERATED ALWAYS AS IDENTITY, a int, b int)",
    "INSERT INTO w VALUES (DEFAULT, 5) RETURNING a, b",
    "DROP TABLE IF EXISTS w",
];

const QUERIES: &[&str] = &[
    "SELECT id !, % FROM t ? WHERE ^ ORDER BY 1",
    "SELECT ?.id, u.id ! FROM t ? LEFT JOIN u ON u.t = ?.id ORDER BY 1, 2",
    "SELECT count(*) ! FROM t ?",
    "SELECT % !",
    "SELECT * FROM (SELECT id FROM t) ? (N) ORDER BY (1) DESC",
    "SELECT v = 10, id FROM t ORDER BY id",
    "SELECT -id AS v FROM t ORDER BY (v)",
    "SELECT id / 2 AS v, count(*) FROM t GROUP BY v, (1) ORDER BY 1, 2",
    "SELECT id / 2 AS Half, max(v) FROM t GROUP BY half ORDER BY 1",
    "SELECT CASE WHEN id = 1 THEN 99 ELSE id END FROM t ORDER BY id",
    "SELECT 1::int, NULL::text, CAST('1' AS bigint), DATE '2026-01-05', trim(' a'), (SELECT 1 x)",
    "SELECT substring(s, 1, 1), substr(s, 1), position('a' IN s), id::text::int FROM t ORDER BY t.id",
    "SELECT true = v IN (10, NULL), false = s LIKE 'a_' FROM t ORDER BY id",
    "SELECT id FROM t UNION SELECT t FROM u ORDER BY (id) LIMIT # OFFSET 1",
    "SHOW default_transaction_read_only",
    "SHOW application_name",
    "SELECT id, sum(v) OVER (ORDER BY id) ! FROM t ? ORDER BY 1",
    "SELECT * FROM t ? JOIN u USING (id) ORDER BY 1",
    "SELECT DISTINCT ON (t) t, id ! FROM u ORDER BY t, u.id DESC",
];

/// T-SQL's reading of each would differ from PostgreSQL's.
const TRAPS: &[&str] = &[
    "UPDATE t SET v = 0 SET id = 9 WHERE id = #",
    "UPDATE t SET v = 0 SET application_name = 'x'",
    "INSERT INTO u (id) SELECT 40 FROM (SELECT vv = 10 FROM t WHERE id = 1) q",
    "DELETE FROM t -- c\rWHERE id = #",
    "DELETE FROM t USING u WHERE u.id = t.id RETURNING *",
    "DELETE FROM t WHERE EXISTS (SELECT 1 FROM u WHERE v = 10)",
    "DELETE FROM u WHERE EXISTS (SELECT 1 FROM t WHERE \"V\" = 3)",
    "DROP TABLE IF EXISTS \"U\"",
    "SELECT vv = 10 FROM t",
    "SELECT -id AS \"V\" FROM t ORDER BY v, id",
    "SELECT (SELECT count(*) FROM u a WHERE a.t = \"A\".id) FROM t \"A\" ORDER BY id",
    "SELECT v isnull, v notnull FROM t ORDER BY id",
    "SELECT 'a'\n'b'",
    "SELECT 5 #id FROM t ORDER BY id",
];

const FAILURES: &[&str] = &[
    "SELECT 1 / 0",
    "SELECT 'x'::int",
    "SELECT * FROM missing",
    "INSERT INTO t VALUES (50, -1)",
    "INSERT INTO u VALUES (NULL)",
    "CALL missing()",
    "SET missing = 1",
    "SET default_transaction_read_only = maybe",
    "DELETE FROM t WHERE",
    "DELEET FROM t",
];

/// `@` is true or false, in any spelling.
const CONTROLS: &[&str] = &[
    "BEGIN",
    "BEGIN WORK",
    "BEGIN READ ONLY",
    "BEGIN TRANSACTION READ WRITE",
    "START TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY",
    "COMMIT",
    "COMMIT",
    "COMMIT WORK",
    "ROLLBACK",
    "ABORT",
    "SET TRANSACTION READ ONLY",
    "SET TRANSACTION READ WRITE",
    "SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY",
    "SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL READ COMMITTED",
    "SET transaction_read_only = @",
    "SET LOCAL transaction_read_only TO @",
    "SET default_transaction_read_only = @",
    "SET SESSION \"default_transaction_read_only\" TO @",
    "SET LOCAL default_transaction_read_only = @",
    "SET application_name = 'a#'",
    "SET LOCAL application_name = 'b#'",
    "RESET default_transaction_read_only",
    "RESET ALL",
    "SAVEPOINT a",
    "SAVEPOINT b",
    "ROLLBACK TO a",
    "ROLLBACK TO SAVEPOINT a",
    "RELEASE a",
];

const SWITCHES: &[&str] =
    &["on", "true", "1", "'t'", "yes", "'Y'", "TRUE", "'on'", "off", "0", "'f'", "no"];
const NUMBERS: &[&str] = &["0", "7", "NULL", "'3'::int", "CAST(2.5 AS int)", "NULL::int", "2 * 5"];
const CONDITIONS: &[&str] =
    &["v IS NULL", "v > 10", "v <> 10", "s = 'a'", "v NOT IN (10, NULL)", "v::text = '20'", "NULL"];

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

/// The words to try as aliases.
pub struct Words {
    pub tables: Vec<String>,
    /// Those that PostgreSQL takes with no AS. Sillage takes some more, such as `year`.
    pub columns: Vec<String>,
}

impl Words {
    /// From each of PostgreSQL's keywords, with whether it is a bare label.
    pub fn new<'a>(keywords: impl Iterator<Item = (&'a str, bool)>) -> Words {
        let others = "minus top sort sample format settings global semi anti qualify pivot open";
        let own = STARTERS.split(' ').chain(others.split(' ')).map(|word| (word, true));
        let all = std::collections::BTreeMap::from_iter(own.chain(keywords));
        let columns = all.iter().filter(|(_, is_bare)| **is_bare).map(|(word, _)| word.to_string());
        Words {
            columns: columns.collect(),
            tables: all.keys().map(|word| word.to_string()).collect(),
        }
    }

    /// Each word, in each place of an alias.
    pub fn sweep(&self) -> impl Iterator<Item = Vec<Round>> {
        let fill = |templates: &'static [&str], words: &[String]| {
            let texts =
                words.iter().flat_map(|word| templates.iter().map(|it| it.replace('?', word)));
            Vec::from_iter(texts)
        };
        let tables = &[
            "DELETE FROM t ? WHERE id = 1",
            "UPDATE t ? SET v = 0 WHERE id = 1",
            "SELECT count(*) FROM t ? JOIN u ON u.t = length(s)",
        ];
        let columns = &["SELECT v ? FROM t ORDER BY t.id", "SELECT 1 ?"];
        fill(tables, &self.tables).into_iter().chain(fill(columns, &self.columns)).map(|text| {
            let statements = vec!["BEGIN".into(), text, "SELECT * FROM t ORDER BY id".into()];
            vec![Round { statements, is_batch: false }]
        })
    }

    fn statement(&self, random: &mut Rng, is_batch: bool) -> String {
        let template = match random.u8(..20) {
            0 => pick(random, FAILURES),
            1 => pick(random, TRAPS),
            2 if !is_batch => "COPY t FROM STDIN",
            2..=8 => pick(random, WRITES),
            9..=14 => pick(random, QUERIES),
            _ => pick(random, CONTROLS),
        };
        let starters = Vec::from_iter(STARTERS.split(' '));
        let [table, column] = [&self.tables, &self.columns].map(|words| match random.u8(..4) {
            0 => words[random.usize(..words.len())].clone(),
            1 => pick(random, &starters).to_uppercase(),
            _ => pick(random, &starters).into(),
        });
        let mut characters = template.chars().peekable();
        let mut text = String::new();
        while let Some(character) = characters.next() {
            match character {
                '?' => text += &table,
                '!' => text += &column,
                '#' if characters.peek() != Some(&'i') => text.push(random.char('1'..='6')),
                '%' => text += pick(random, NUMBERS),
                '^' => text += pick(random, CONDITIONS),
                '@' => text += pick(random, SWITCHES),
                other => text.push(other),
            }
        }
        text
    }

    /// What one session sends.
    pub fn case(&self, seed: u64) -> Vec<Round> {
        let random = &mut Rng::with_seed(seed);
        let round = |_| {
            let is_batch = random.u8(..3) == 0;
            let statement = |_| match random.u8(..25) {
                // A semicolon is missing.
                0 => {
                    let gap = pick(random, &[" ", "\n"]);
                    let [first, second] = [(); 2].map(|()| self.statement(random, is_batch));
                    let last = first.rsplit(' ').next().unwrap().to_lowercase();
                    if SCRIPT_WORDS.contains(&&*last) { first } else { [first, second].join(gap) }
                }
                _ => self.statement(random, is_batch),
            };
            Round { statements: (0..1 + seed % 4).map(statement).collect(), is_batch }
        };
        (0..1 + seed / 4 % 3).map(round).collect()
    }
}
