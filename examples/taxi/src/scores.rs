//! Checks a taxi's scores against its positions, in a run shorter than the window.

use anyhow::{Result, ensure};

use crate::traces::{Point, Trace};

fn weight(metres: f64) -> f64 {
    [500.0, 1500.0, 5000.0, 15_000.0].iter().map(|scale: &f64| (-metres / scale).exp()).sum()
}

#[derive(Clone, Copy, Debug)]
pub struct Score {
    pub promotion: usize,
    pub positions: u64,
    pub score: f64,
}

/// Each promotion from number `since` on must have one score, in order, over all the positions before it. The last was
/// sent when all of the `driven` positions had been processed.
pub fn check(
    trace: &Trace,
    driven: u64,
    (promotions, since): (&[Point], usize),
    scores: &[Score],
) -> Result<()> {
    let first = scores.first().map_or(since, |it| it.promotion.min(since));
    ensure!(scores.iter().map(|it| it.promotion).eq(first..promotions.len()), "scores are lost or repeated");
    ensure!(scores.is_sorted_by_key(|it| it.positions), "positions are forgotten");
    ensure!(scores.last().is_some_and(|it| it.positions == driven), "positions are lost or repeated");
    for Score { promotion, positions, score } in scores {
        let due: f64 = (0..*positions).map(|n| weight(trace.at(n).metres_to(promotions[*promotion]))).sum();
        ensure!(
            (score - due).abs() <= due * 1e-6,
            "promotion {promotion} has the score {score}, and not {due}"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fault_shows() {
        let trace = Trace::generate(0.05);
        let promotions = [trace.at(0); 3];
        let second = weight(trace.at(1).metres_to(trace.at(0)));
        let good = [(0, 1, 4.0), (1, 1, 4.0), (2, 2, 4.0 + second)]
            .map(|(promotion, positions, score)| Score { promotion, positions, score });
        let passes = |scores: &[Score]| check(&trace, 2, (&promotions, 0), scores).is_ok();
        assert!(passes(&good));
        let [a, b, c] = good;
        let (wrong, short) = (Score { score: 2.0, ..c }, Score { promotion: 2, ..b });
        for bad in [&[b, c][..], &[a, c], &[a, b, b, c], &[b, a, c], &[a, b, wrong], &[a, b, short]] {
            assert!(!passes(bad), "{bad:?}");
        }
    }
}
