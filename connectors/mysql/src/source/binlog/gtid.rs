//! Global transaction ids, which name a transaction on every server that has it.
//!
//! MySQL numbers the transactions of each *origin*, a server's UUID with any tag, and a set lists ranges of
//! those numbers. MariaDB numbers those of each domain in order, so the last of each stands for the rest.
//!
//! A set is a stored format.

use bytes::BufMut;
use prost::Message;
use sillage_connector::join;

#[derive(Clone, PartialEq, Message)]
pub struct Gtids {
    /// In order. Those of one origin neither overlap nor touch.
    #[prost(message, repeated, tag = "1")]
    spans: Vec<Span>,
}

/// One transaction, or a range of them.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Message)]
pub struct Span {
    /// In lower case, or else MariaDB's domain.
    #[prost(string, tag = "1")]
    pub origin: String,
    #[prost(uint64, tag = "2")]
    pub first: u64,
    #[prost(uint64, tag = "3")]
    pub last: u64,
    /// In MariaDB, the server that made the last.
    #[prost(uint32, optional, tag = "4")]
    pub server: Option<u32>,
}

impl Span {
    pub fn of_mariadb(domain: u64, server: u32, last: u64) -> Span {
        Span { origin: domain.to_string(), first: 0, last, server: Some(server) }
    }

    /// As the server prints it.
    pub fn text(&self) -> String {
        let Span { origin, first, last, server } = self;
        match server {
            Some(server) => format!("{origin}-{server}-{last}"),
            None if first == last => format!("{origin}:{last}"),
            None => format!("{origin}:{first}-{last}"),
        }
    }
}

impl Gtids {
    /// Reads a set as either server prints it.
    pub fn parse(text: &str) -> Option<Gtids> {
        let mut spans = Vec::new();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let Some((uuid, ranges)) = item.split_once(':') else {
                let [domain, server, last] = item.split('-').collect::<Vec<_>>()[..] else {
                    return None;
                };
                spans.push(Span::of_mariadb(
                    domain.parse().ok()?,
                    server.parse().ok()?,
                    last.parse().ok()?,
                ));
                continue;
            };
            let mut origin = uuid.to_ascii_lowercase();
            for part in ranges.split(':') {
                let (first, last) = part.split_once('-').unwrap_or((part, part));
                match first.parse().ok().zip(last.parse().ok()) {
                    Some((first, last)) => {
                        spans.push(Span { origin: origin.clone(), first, last, server: None })
                    }
                    None => origin = format!("{uuid}:{part}").to_ascii_lowercase(),
                }
            }
        }
        spans.sort();
        Some(Gtids { spans })
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn add(&mut self, new: Span) {
        let touches = |own: &Span| {
            let is_near =
                own.first <= new.last.saturating_add(1) && new.first <= own.last.saturating_add(1);
            own.origin == new.origin && is_near
        };
        let (from, count) = (
            self.spans.iter().position(touches),
            self.spans.iter().filter(|own| touches(own)).count(),
        );
        let from = from.unwrap_or_else(|| self.spans.partition_point(|own| *own < new));
        let merge = |all: Span, own: Span| match all.server {
            Some(_) => all,
            None => Span { first: all.first.min(own.first), last: all.last.max(own.last), ..all },
        };
        let merged = self.spans.drain(from..from + count).fold(new, merge);
        self.spans.insert(from, merged);
    }

    /// The first of `other`'s that this set lacks. In MariaDB this one must have the last of each server.
    pub fn lacks<'a>(&self, other: &'a Gtids) -> Option<&'a Span> {
        other.spans.iter().find(|span| {
            let holds = |own: &Span| own.first <= span.first && span.last <= own.last;
            !self
                .spans
                .iter()
                .any(|own| (&own.origin, own.server) == (&span.origin, span.server) && holds(own))
        })
    }

    pub fn text(&self) -> String {
        join(&self.spans, ",", Span::text)
    }

    /// As MySQL's `COM_BINLOG_DUMP_GTID` takes it. The form with tags is used only if there are any.
    pub fn for_dump(&self) -> Vec<u8> {
        let origins = Vec::from_iter(self.spans.chunk_by(|a, b| a.origin == b.origin));
        let (has_tags, count) =
            (self.spans.iter().any(|own| own.origin.contains(':')), origins.len() as u64);
        let mut bytes =
            Vec::from(if has_tags { 1 << 56 | count << 8 | 1 } else { count }.to_le_bytes());
        for spans in origins {
            let (uuid, tag) = spans[0].origin.split_once(':').unwrap_or((&spans[0].origin, ""));
            bytes.extend(uuid::Uuid::try_parse(uuid).unwrap_or_default().as_bytes());
            if has_tags {
                bytes.put_u8((tag.len() as u8) << 1);
                bytes.extend(tag.as_bytes());
            }
            bytes.put_u64_le(spans.len() as u64);
            spans.iter().for_each(|span| {
                bytes.extend([span.first, span.last + 1].map(u64::to_le_bytes).concat())
            });
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const UUID: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

    #[test]
    fn a_set_has_just_what_was_added_in_whatever_order() {
        let mut random = fastrand::Rng::with_seed(1);
        let one = |(tag, n): (&str, u64)| Span {
            origin: format!("{UUID}{tag}"),
            first: n,
            last: n,
            server: None,
        };
        let (mut set, mut added) = (Gtids::default(), BTreeSet::new());
        for _ in 0..120 {
            let new = (random.choice(["", ":x"]).unwrap(), random.u64(1..40));
            added.insert(new);
            set.add(one(new));
            for asked in (1..40).flat_map(|n| [("", n), (":x", n)]) {
                assert_eq!(
                    set.lacks(&Gtids { spans: vec![one(asked)] }).is_none(),
                    added.contains(&asked)
                );
            }
            assert!(set.spans.is_sorted_by(|a, b| a.origin < b.origin || a.last + 1 < b.first));
            assert_eq!(Gtids::parse(&set.text()).as_ref(), Some(&set));
        }
    }

    #[test]
    fn mariadb_has_the_last_of_each_domain() {
        let mut set = Gtids::parse("0-1-7,5-2-3").unwrap();
        set.add(Span::of_mariadb(0, 9, 8));
        assert_eq!(set.text(), "0-9-8,5-2-3");
        assert!(Gtids::parse("0-1-7,0-9-12,5-2-3").unwrap().lacks(&set).is_none());
        assert_eq!(Gtids::parse("0-1-90,5-2-3").unwrap().lacks(&set).unwrap().text(), "0-9-8");
    }
}
