//! All that a script leaves to chance comes from one seed, and so do its names.

pub struct Dice {
    random: fastrand::Rng,
    last_number: u32,
}

impl Dice {
    pub fn new(seed: u64) -> Dice {
        Dice { random: fastrand::Rng::with_seed(seed), last_number: 0 }
    }

    pub fn below(&mut self, limit: u32) -> u32 {
        self.random.u32(..limit)
    }

    pub fn one_in(&mut self, times: u32) -> bool {
        self.below(times) == 0
    }

    pub fn pick<T>(&mut self, choices: impl IntoIterator<Item = T>) -> Option<T> {
        self.random.choice(Vec::from_iter(choices))
    }

    /// A number that the script has not used.
    pub fn number(&mut self) -> u32 {
        self.last_number += 1;
        self.last_number
    }

    /// A name that the script has not used.
    pub fn name(&mut self, prefix: &str) -> String {
        format!("{prefix}{}", self.number())
    }
}
