use serde::{Deserialize, Serialize};

/// The due time of what is not waiting for anything.
pub const NEVER: i64 = i64::MAX;

/// Moves a time, unless it is [`NEVER`].
pub fn shift(time: &mut i64, by: i64) {
    if *time != NEVER {
        *time = time.saturating_add(by).min(NEVER - 1);
    }
}

/// A due time for each of a range of small numbers, and the earliest of them.
///
/// It is a tournament tree: the second half holds the times, and each node before that the earlier of its two
/// children. So a time is changed in place, and nothing stale is ever left to fire.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Agenda(Vec<i64>);

impl Agenda {
    #[inline]
    pub fn due(&self) -> i64 {
        self.0.get(1).copied().unwrap_or(NEVER)
    }

    /// The lowest number whose time is the earliest, if that time has come.
    #[inline]
    pub fn first_due(&self, now: i64) -> Option<usize> {
        if self.due() > now {
            return None;
        }
        let (leaves, mut node) = (self.0.len() / 2, 1);
        while node < leaves {
            node = 2 * node + usize::from(self.0[2 * node] != self.0[node]);
        }
        Some(node - leaves)
    }

    pub fn get(&self, number: usize) -> i64 {
        self.0.get(self.0.len() / 2 + number).copied().unwrap_or(NEVER)
    }

    #[inline]
    pub fn set(&mut self, number: usize, mut due: i64) {
        if number >= self.0.len() / 2 {
            if due == NEVER {
                return;
            }
            self.grow(number);
        }
        let mut node = self.0.len() / 2 + number;
        while node > 0 && self.0[node] != due {
            self.0[node] = due;
            due = due.min(self.0[node ^ 1]);
            node /= 2;
        }
    }

    pub fn shift(&mut self, by: i64) {
        self.0.iter_mut().for_each(|due| shift(due, by));
    }

    #[cold]
    fn grow(&mut self, number: usize) {
        let old = std::mem::replace(&mut self.0, vec![NEVER; 2 * (number + 1).next_power_of_two()]);
        for (number, &due) in old[old.len() / 2..].iter().enumerate() {
            self.set(number, due);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ties_go_to_the_lowest_number() {
        let mut agenda = Agenda::default();
        for (number, due) in [(0, 30), (9, 10), (4, 10), (2, 20), (0, 5), (0, 40)] {
            agenda.set(number, due);
        }
        assert_eq!(agenda.first_due(9), None);
        let fired = std::iter::from_fn(|| agenda.first_due(30).inspect(|&number| agenda.set(number, NEVER)));
        assert_eq!(fired.collect::<Vec<_>>(), [4, 9, 2]);
        assert_eq!(agenda.due(), 40);
    }
}
