//! Splits a statement into tokens as the server does, and takes them one by one.

const REAL_AS_FLOAT: u64 = 1;
const ANSI_QUOTES: u64 = 1 << 2;
const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;

/// What decides how a statement reads.
#[derive(Clone, Copy, Default)]
pub struct Dialect {
    pub sql_mode: u64,
    pub is_mariadb: bool,
    /// Whether `REFERENCES` in a column's definition makes a foreign key.
    pub has_inline_references: bool,
}

impl Dialect {
    pub fn is_real_float(self) -> bool {
        self.sql_mode & REAL_AS_FLOAT != 0
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    /// A keyword, a name or a number without its point.
    Word(String),
    /// A name in quotes.
    Name(String),
    Text(String),
    Sign(char),
}

#[derive(Clone)]
pub struct Tokens<'a> {
    rest: &'a str,
    pub dialect: Dialect,
    /// Whether it is inside a comment that the server runs.
    is_in_comment: bool,
}

fn is_of_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '$') || !c.is_ascii()
}

impl Iterator for Tokens<'_> {
    type Item = Token;

    fn next(&mut self) -> Option<Token> {
        self.skip_space();
        let first = self.rest.chars().next()?;
        if is_of_word(first) {
            let end = self.rest.find(|c| !is_of_word(c)).unwrap_or(self.rest.len());
            let (word, rest) = self.rest.split_at(end);
            self.rest = rest;
            return Some(Token::Word(word.into()));
        }
        self.rest = &self.rest[1..];
        let escapes = self.dialect.sql_mode & NO_BACKSLASH_ESCAPES == 0;
        Some(match first {
            '`' => Token::Name(self.quoted(first, false)),
            '"' if self.dialect.sql_mode & ANSI_QUOTES != 0 => {
                Token::Name(self.quoted(first, false))
            }
            '"' | '\'' => Token::Text(self.quoted(first, escapes)),
            sign => Token::Sign(sign),
        })
    }
}

impl<'a> Tokens<'a> {
    pub fn new(statement: &'a str, dialect: Dialect) -> Tokens<'a> {
        Tokens { rest: statement, dialect, is_in_comment: false }
    }

    /// The server logs a comment for a later release than its own as a plain one.
    fn skip_space(&mut self) {
        loop {
            let rest =
                self.rest.trim_start_matches(|c: char| c.is_ascii_whitespace() || c == '\x0B');
            let after = |end: &str| rest[1..].split_once(end).map_or("", |(_, after)| after);
            let is_dashed =
                rest.strip_prefix("--").is_some_and(|own| !own.starts_with(|c| c > ' '));
            let own = rest.strip_prefix("/*M!").filter(|_| self.dialect.is_mariadb);
            self.rest = if let Some(inside) = rest.strip_prefix("/*!").or(own) {
                self.is_in_comment = true;
                inside.trim_start_matches(|c: char| c.is_ascii_digit())
            } else if let Some(inside) = rest.strip_prefix("/*") {
                inside.split_once("*/").map_or("", |(_, after)| after)
            } else if rest.starts_with("*/") && std::mem::take(&mut self.is_in_comment) {
                &rest[2..]
            } else if is_dashed || rest.starts_with('#') {
                after("\n")
            } else {
                return self.rest = rest;
            };
        }
    }

    fn quoted(&mut self, quote: char, escapes: bool) -> String {
        let (mut text, mut chars) = (String::new(), self.rest.chars());
        while let Some(c) = chars.next() {
            match c {
                '\\' if escapes => match chars.next().unwrap_or(c) {
                    '0' => text.push('\0'),
                    'b' => text.push('\x08'),
                    'n' => text.push('\n'),
                    'r' => text.push('\r'),
                    't' => text.push('\t'),
                    'Z' => text.push('\x1A'),
                    wild @ ('%' | '_') => text.extend([c, wild]),
                    other => text.push(other),
                },
                _ if c != quote => text.push(c),
                _ if chars.as_str().starts_with(quote) => text.extend(chars.next()),
                _ => break,
            }
        }
        self.rest = chars.as_str();
        text
    }

    pub fn peek(&self) -> Option<Token> {
        self.clone().next()
    }

    /// Takes these keywords and signs, which spaces part, if they all come next.
    pub fn eat(&mut self, expected: &str) -> bool {
        let mut ahead = self.clone();
        let is_next = |own: &str| match ahead.next() {
            Some(Token::Word(word)) => word.eq_ignore_ascii_case(own),
            Some(Token::Sign(sign)) => own.chars().eq([sign]),
            _ => false,
        };
        let is_there = expected.split(' ').all(is_next);
        if is_there {
            *self = ahead;
        }
        is_there
    }

    /// Takes the first that comes next of some choices, which commas part.
    pub fn eat_any(&mut self, choices: &str) -> bool {
        choices.split(", ").any(|choice| self.eat(choice))
    }

    pub fn sees(&self, choices: &str) -> bool {
        self.clone().eat_any(choices)
    }

    pub fn expect(&mut self, expected: &str) -> Option<()> {
        self.eat(expected).then_some(())
    }

    /// Whether a clause ends here.
    pub fn is_at_end(&self) -> bool {
        matches!(self.peek(), None | Some(Token::Sign(',' | ')' | ';')))
    }

    pub fn name(&mut self) -> Option<String> {
        match self.next()? {
            Token::Word(name) | Token::Name(name) | Token::Text(name) => Some(name),
            Token::Sign(_) => None,
        }
    }

    /// A table's name, after its database's, which is `current` unless it is given.
    pub fn table(&mut self, current: &str) -> Option<(String, String)> {
        self.eat(".");
        let first = self.name()?;
        Some(if self.eat(".") { (first, self.name()?) } else { (current.into(), first) })
    }

    /// Items in parentheses.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        self.expect("(")?;
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        self.expect(")").map(|()| items)
    }

    /// Takes a token, or all that a pair of parentheses holds.
    pub fn group(&mut self) -> Option<Vec<Token>> {
        let (mut taken, mut depth) = (Vec::new(), 0);
        loop {
            let token = self.next()?;
            depth += i32::from(token == Token::Sign('(')) - i32::from(token == Token::Sign(')'));
            taken.push(token);
            if depth <= 0 {
                return Some(taken);
            }
        }
    }

    pub fn skip_clause(&mut self) -> Option<()> {
        while !self.is_at_end() {
            self.group()?;
        }
        Some(())
    }
}
