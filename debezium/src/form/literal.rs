//! Parses PostgreSQL's output syntax for type names, arrays and hstores. PostgreSQL prints one
//! spelling of each, though it accepts more; an array or an hstore in any other spelling gives
//! `None`.

use serde_json::{Map, Value as Json};

/// PostgreSQL's limit on the dimensions of an array, which bounds the recursion here.
const DIMENSIONS: usize = 6;

/// A type's name, such as `time(3) with time zone` or `numeric(10,2)`.
pub struct TypeName {
    /// The name without its modifiers.
    pub base: String,
    /// The first modifier.
    pub size: Option<u32>,
    /// The second, unless it is negative.
    pub scale: Option<u32>,
}

impl TypeName {
    /// Whether it is the extension type `of`, which can be in any schema.
    pub fn is_extension(&self, of: &str) -> bool {
        self.base.rsplit('.').next() == Some(of)
    }
}

pub fn type_name(text: &str) -> TypeName {
    /// No type has more digits than this, and a larger number would be that many zeros.
    const MOST_DIGITS: u32 = 2000;
    let parts = || {
        let (head, rest) = text.rsplit_once('(')?;
        let (modifiers, tail) = rest.split_once(')')?;
        let (size, scale) = modifiers.split_once(',').unwrap_or((modifiers, ""));
        let scale = scale.parse().ok().filter(|scale| *scale <= MOST_DIGITS);
        Some(TypeName { base: [head, tail].concat(), size: size.parse().ok(), scale })
    };
    parts().unwrap_or_else(|| TypeName { base: text.into(), size: None, scale: None })
}

/// Strips the explicit bounds from an array such as `[0:1]={1,2}`. Returns whether it had any, and
/// the rest.
pub fn without_bounds(text: &str) -> (bool, &str) {
    let elements = text.strip_prefix('[').and_then(|rest| rest.split_once('='));
    elements.map_or((false, text), |(_, elements)| (true, elements))
}

/// Parses an array into nested lists. `element` converts the text of each element that is not NULL.
pub fn array(text: &str, delimiter: char, element: &mut dyn FnMut(&str) -> Json) -> Option<Json> {
    let mut rest = Scanner(text);
    rest.list(delimiter, DIMENSIONS, element).filter(|_| rest.0.is_empty())
}

/// An hstore as an object.
pub fn hstore(text: &str) -> Option<Json> {
    let (mut rest, mut pairs) = (Scanner(text), Map::new());
    while !rest.0.is_empty() {
        if !pairs.is_empty() {
            rest.skip(", ")?;
        }
        let key = rest.quoted()?;
        rest.skip("=>")?;
        let value = if rest.skip("NULL").is_some() { Json::Null } else { rest.quoted()?.into() };
        pairs.insert(key, value);
    }
    Some(pairs.into())
}

/// The text that is yet to be read.
struct Scanner<'a>(&'a str);

impl Scanner<'_> {
    fn skip(&mut self, prefix: &str) -> Option<()> {
        self.0 = self.0.strip_prefix(prefix)?;
        Some(())
    }

    fn quoted(&mut self) -> Option<String> {
        let (mut chars, mut text) = (self.0.strip_prefix('"')?.chars(), String::new());
        loop {
            match chars.next()? {
                '"' => break,
                '\\' => text.push(chars.next()?),
                other => text.push(other),
            }
        }
        self.0 = chars.as_str();
        Some(text)
    }

    fn list(
        &mut self,
        delimiter: char,
        dimensions: usize,
        element: &mut dyn FnMut(&str) -> Json,
    ) -> Option<Json> {
        let (inner, mut items) = (dimensions.checked_sub(1)?, Vec::new());
        self.skip("{")?;
        while self.skip("}").is_none() {
            if !items.is_empty() {
                self.0 = self.0.strip_prefix(delimiter)?;
            }
            items.push(match self.0.chars().next()? {
                '{' => self.list(delimiter, inner, element)?,
                '"' => element(&self.quoted()?),
                _ => {
                    let (text, rest) = self.0.split_at(self.0.find([delimiter, '}'])?);
                    self.0 = rest;
                    if text == "NULL" { Json::Null } else { element(text) }
                }
            });
        }
        Some(items.into())
    }
}
