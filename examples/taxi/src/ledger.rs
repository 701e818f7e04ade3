//! Checks a taxi's offers against what its log gives with no move, in a run shorter than the window.
//!
//! The log puts each promotion somewhere among the positions. Wherever that is, the promotion must match
//! exactly the near positions before it, once each, and no later promotion may have an earlier place.

use std::collections::BTreeMap;
use std::fmt;

use crate::traces::{Point, Trace};

const RADIUS: f64 = 500.0;

#[derive(Debug, Default, PartialEq)]
pub struct Ledger {
    pub matches: usize,
    pub lost: usize,
    pub repeated: usize,
    /// Further apart than the radius.
    pub wrong: usize,
    pub out_of_order: usize,
}

impl Ledger {
    /// `offers` are pairs of a promotion's id and a position's number, as stored. The last promotion was sent
    /// when all of the `driven` positions had been processed.
    pub fn new(trace: &Trace, driven: u64, promotions: &[Point], offers: &[(usize, u64)]) -> Ledger {
        let out_of_order = offers.windows(2).filter(|pair| pair[0].0 > pair[1].0).count();
        let mut ledger = Ledger { matches: offers.len(), out_of_order, ..Ledger::default() };
        let mut found = vec![BTreeMap::<u64, usize>::new(); promotions.len()];
        for (promotion, n) in offers {
            match found.get_mut(*promotion) {
                Some(own) => *own.entry(*n).or_default() += 1,
                None => ledger.wrong += 1,
            }
        }

        let mut place = 0;
        for (id, (at, mut own)) in promotions.iter().zip(found).enumerate() {
            place = own.keys().next_back().map_or(place, |last| place.max(last + 1));
            let before = 0..if id + 1 == promotions.len() { driven } else { place };
            let is_near =
                |point: Point| (point.latitude - at.latitude).abs() < 0.01 && point.metres_to(*at) < RADIUS;
            for n in before.filter(|n| is_near(trace.at(*n))) {
                match own.remove(&n) {
                    Some(times) => ledger.repeated += times - 1,
                    None => ledger.lost += 1,
                }
            }
            ledger.wrong += own.len();
        }
        ledger
    }

    pub fn balances(&self) -> bool {
        self.matches > 0 && *self == Ledger { matches: self.matches, ..Ledger::default() }
    }
}

impl fmt::Display for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Ledger { matches, lost, repeated, wrong, out_of_order } = self;
        write!(
            f,
            "{matches} matches: {lost} lost, {repeated} repeated, {wrong} wrong, {out_of_order} out of order"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Offers = Vec<(usize, u64)>;

    #[test]
    fn each_fault_shows() {
        let trace = Trace::generate(0.05);
        let promotions = [trace.at(3), trace.at(40), trace.at(7)];
        let near = |id: usize, place| (0..place).map(move |n| (id, n));
        let mut good: Vec<_> = near(0, 100).chain(near(1, 200)).chain(near(2, 300)).collect();
        good.retain(|(id, n)| trace.at(*n).metres_to(promotions[*id]) < RADIUS);
        let after = |fault: &dyn Fn(&mut Offers)| {
            let mut offers = good.clone();
            fault(&mut offers);
            Ledger::new(&trace, 300, &promotions, &offers)
        };
        assert!(after(&|_| {}).balances());
        assert!(after(&|offers| offers.retain(|(id, n)| *id == 0 || *n > 50)).lost > 0, "a forgotten window");
        assert!(after(&|offers| offers.retain(|(id, _)| *id != 1)).lost > 0, "a lost promotion");
        assert_eq!(after(&|offers| offers.truncate(good.len() - 1)).lost, 1);
        assert_eq!(after(&|offers| offers.insert(0, good[0])).repeated, 1);
        assert_eq!(after(&|offers| offers.rotate_left(1)).out_of_order, 1);
        let far = (0..300).find(|n| !good.contains(&(2, *n))).unwrap();
        assert_eq!(after(&|offers| offers.push((2, far))).wrong, 1);
    }
}
