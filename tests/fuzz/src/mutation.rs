//! Edits of whole words, which get further into a parser than edits of single bytes do.

use std::ops::Range;

use fastrand::Rng;

const NUMBERS: &str = "0 1 -1 0.0001 255 65536 2147483647 -2147483648 4294967295 9223372036854775807 \
    -9223372036854775808 18446744073709551615 99999999999999999999999 1e18 1e308 1e-320";
const ODD: [&str; 10] = ["\0", "\"", "'", "\\", "\r", "\n", "é", "İ", "\u{feff}", "\u{10ffff}"];

pub fn mutate(input: &mut Vec<u8>, seeds: &[Vec<u8>], max_bytes: usize, rng: &mut Rng) {
    let (mut place, other) = (words(input, rng), &seeds[rng.usize(..seeds.len())]);
    let new = match rng.u8(..16) {
        0..2 => Vec::new(),
        2..4 => vec![rng.u8(..)],
        4 => ODD[rng.usize(..ODD.len())].into(),
        // For depth, and for work that grows faster than its input.
        5 => input[place.clone()].repeat((1 << rng.u8(1..16)).min(max_bytes / (2 * place.len() + 1))),
        6..10 => {
            let start = (place.start..input.len()).find(|at| input[*at].is_ascii_digit());
            let start = start.unwrap_or(place.start);
            place = start..start + input[start..].iter().take_while(|it| it.is_ascii_digit()).count();
            rng.choice(Vec::from_iter(NUMBERS.split(' '))).unwrap_or_default().into()
        }
        10..13 => other[words(other, rng)].to_vec(),
        _ => {
            place.end = place.start;
            other[words(other, rng)].to_vec()
        }
    };
    input.splice(place, new);
    input.truncate(max_bytes);
}

/// A few words in a row. Each byte that is not part of a name or a number is a word.
fn words(bytes: &[u8], rng: &mut Rng) -> Range<usize> {
    let is_inside = |at: usize| at > 0 && bytes[at - 1..=at].iter().all(u8::is_ascii_alphanumeric);
    let mut edges = (rng.usize(..=bytes.len())..bytes.len()).filter(|at| !is_inside(*at));
    let (start, most) = (edges.next().unwrap_or(bytes.len()), 1 << rng.u8(..5));
    start..edges.nth(rng.usize(..most)).unwrap_or(bytes.len())
}
