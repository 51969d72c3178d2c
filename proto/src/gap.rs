//! A gap in words, the same on every surface, and as the error of a reader that stops at it.

use std::fmt;

use crate::{
    Error, Reason, Timestamp, excerpt,
    v1::{Gap, GapEvent},
};

/// The most of a gap's cause that an error holds, so that its next step is never cut off.
const CAUSE_BYTES: usize = 300;

impl fmt::Display for Gap {
    /// Has no semicolon, which in a message starts the next step.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the source may have missed changes")?;
        let ends = [
            ("after", &self.from_position, self.from_time),
            ("up to", &self.to_position, self.to_time),
        ];
        for (word, position, time) in ends {
            match (position.as_str(), time) {
                ("", None) => {}
                ("", Some(time)) => write!(f, " {word} {time}")?,
                (position, None) => write!(f, " {word} {position}")?,
                (position, Some(time)) => write!(f, " {word} {position} ({time})")?,
            }
        }
        match self.short_cause() {
            "" => Ok(()),
            cause => write!(f, ": {}", cause.replace(';', ",")),
        }
    }
}

impl Gap {
    fn short_cause(&self) -> &str {
        &self.cause[..self.cause.floor_char_boundary(CAUSE_BYTES)]
    }
}

impl fmt::Display for GapEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a gap in instance {} at {}", excerpt(&self.instance), self.lsn)?;
        self.gap.iter().try_for_each(|gap| write!(f, ", where {gap}"))
    }
}

impl GapEvent {
    /// The error of a reader that has not accepted this gap. `lead` is the words before the gap's,
    /// such as "the range has".
    pub fn refusal(&self, lead: &str, next_step: &str) -> Error {
        let mut error = Error::new(Reason::GapNotAccepted, format!("{lead} {self}; {next_step}"));
        let gap = self.gap.clone().unwrap_or_default();
        let text = |time: Option<Timestamp>| time.map(|time| time.to_string()).unwrap_or_default();
        let facts = [
            ("instance", self.instance.clone()),
            ("lsn", self.lsn.clone()),
            ("cause", gap.short_cause().to_owned()),
            ("from_position", gap.from_position),
            ("to_position", gap.to_position),
            ("from_time", text(gap.from_time)),
            ("to_time", text(gap.to_time)),
        ];
        let known = facts.into_iter().filter(|(_, value)| !value.is_empty());
        error.facts.extend(known.map(|(name, value)| (name.to_owned(), value)));
        error
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_tells_what_is_known_of_the_interval() {
        let gap = Gap {
            cause: "the slot is gone; sorry".into(),
            from_position: "0/10".into(),
            from_time: Some(Timestamp { seconds: 60, nanos: 0 }),
            ..Gap::default()
        };
        let event = GapEvent { instance: "t".into(), lsn: "L".into(), gap: Some(gap) };
        let error = event.refusal("it has", "accept it");
        assert_eq!(
            error.message,
            "it has a gap in instance \"t\" at L, where the source may have missed changes after \
             0/10 (1970-01-01T00:01:00Z): the slot is gone, sorry; accept it"
        );
        let facts = Vec::from_iter(error.facts.keys());
        assert_eq!(facts, ["cause", "from_position", "from_time", "instance", "lsn"]);
    }
}
