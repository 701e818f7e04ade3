//! `FUZZ_TARGET=TARGET garoa-fuzz [libFuzzer's options] FOLDER` searches, from the target's seeds and what is
//! in the folder. Given a file instead, it runs that one input. With no target, it lists them.

#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs, process};

use garoa_fuzz::{Seeds, TARGETS, Target, mutate};
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let Ok(name) = env::var("FUZZ_TARGET") else {
        TARGETS.iter().for_each(|target| println!("{}", target.name));
        process::exit(0)
    };
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET names no target")
});

static SEEDS: LazyLock<Seeds> = LazyLock::new(|| (TARGET.seeds)());

fn sow() {
    let folder = env::args_os().next_back().map(PathBuf::from).filter(|it| it.is_dir());
    for (number, seed) in SEEDS.iter().enumerate() {
        if let Some(folder) = &folder {
            fs::write(folder.join(format!("seed-{number}")), seed).expect("cannot write a seed");
        }
    }
}

fuzz_target!(init: sow(), |bytes: &[u8]| (TARGET.run)(bytes));

fuzz_mutator!(|bytes: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let mut rng = fastrand::Rng::with_seed(seed.into());
    if rng.u8(..3) == 0 {
        return fuzzer_mutate(bytes, size, max_size);
    }
    let mut input = bytes[..size].to_vec();
    mutate(&mut input, &SEEDS, max_size, &mut rng);
    bytes[..input.len()].copy_from_slice(&input);
    input.len()
});
