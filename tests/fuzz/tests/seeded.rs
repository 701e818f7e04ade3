use std::panic::catch_unwind;

use fastrand::Rng;
use garoa_fuzz::{TARGETS, mutate};

const MUTANTS: usize = 200;
const MAX_BYTES: usize = 16 << 10;

#[test]
fn every_target_takes_its_seeds_and_their_mutations() {
    for target in &TARGETS {
        let (seeds, mut rng) = ((target.seeds)(), Rng::with_seed(1));
        let mutants = (0..MUTANTS).map(|_| {
            let mut input = seeds[rng.usize(..seeds.len())].clone();
            (0..rng.u8(1..3)).for_each(|_| mutate(&mut input, &seeds, MAX_BYTES, &mut rng));
            input
        });
        for input in seeds.iter().cloned().chain(mutants) {
            let outcome = catch_unwind(|| (target.run)(&input));
            assert!(outcome.is_ok(), "`{}` fails on b\"{}\"", target.name, input.escape_ascii());
        }
    }
}
