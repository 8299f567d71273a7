//! A seeded loop of random cases, and the mutations that they are made by. It knows no coverage.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use fastrand::Rng;

const CASES: u64 = 300;

/// Where sizes overflow, and their neighbours.
const EDGES: [u64; 12] =
    [0, 1, 2, 33, 255, 65_535, 1 << 31, (1 << 32) - 1, 1 << 32, 1 << 62, 1 << 63, u64::MAX];

/// Runs `case`, which says whether its input was accepted, on one seed after another: 300 times,
/// and then until `GRADIX_FUZZ_SECONDS` have passed. The first seed is `GRADIX_FUZZ_SEED`.
pub fn fuzz(name: &str, mut case: impl FnMut(&mut Rng) -> bool) {
    let number = |name| std::env::var(name).map_or(0, |text| text.parse().expect(name));
    let end = Instant::now() + Duration::from_secs(number("GRADIX_FUZZ_SECONDS"));
    let (first, mut count, mut accepted) = (number("GRADIX_FUZZ_SEED"), 0, 0);
    while count < CASES || Instant::now() < end {
        let seed = first + count;
        match catch_unwind(AssertUnwindSafe(|| case(&mut Rng::with_seed(seed)))) {
            Ok(is_accepted) => accepted += u64::from(is_accepted),
            Err(_) => panic!("{name} fails with GRADIX_FUZZ_SEED={seed}"),
        }
        count += 1;
    }
    println!("{name}: {count} cases, {accepted} accepted");
    assert!(0 < accepted && accepted < count, "the cases must fall on both sides of the parser");
}

/// Makes one to four changes. `words` are those of the format.
pub fn mutate(rng: &mut Rng, bytes: &mut Vec<u8>, words: &[&str]) {
    for _ in 0..1 + rng.usize(..4) * rng.usize(..2) {
        let start = rng.usize(..=bytes.len());
        let until = |length: usize| start..bytes.len().min(start + length);
        let (edge, width) = (EDGES[rng.usize(..EDGES.len())], 1 << rng.usize(..4));
        let (old, new) = match rng.u8(..9) {
            0 => (until(1), vec![rng.u8(..)]),
            1 => (until(1), bytes[until(1)].iter().map(|byte| byte ^ (1 << rng.u8(..8))).collect()),
            2 => (until(if rng.u8(..4) == 0 { bytes.len() } else { width }), Vec::new()),
            3 => (until(0), bytes[until(rng.usize(1..32))].repeat(1 << rng.usize(..8))),
            4 => (until(width), edge.to_le_bytes()[..width].to_vec()),
            5 => (until(width), edge.to_be_bytes()[8 - width..].to_vec()),
            6 => (next_token(bytes, start, u8::is_ascii_digit), edge.to_string().into()),
            kind => {
                let word = rng.choice(words).copied().unwrap_or_default().into();
                let token = next_token(bytes, start, u8::is_ascii_alphanumeric);
                (if kind == 7 { token } else { until(0) }, word)
            }
        };
        bytes.splice(old, new);
    }
}

/// The first run of bytes of a `kind`, from `start` on.
fn next_token(bytes: &[u8], start: usize, kind: fn(&u8) -> bool) -> std::ops::Range<usize> {
    let start = start + bytes[start..].iter().take_while(|byte| !kind(byte)).count();
    start..start + bytes[start..].iter().take_while(|byte| kind(byte)).count()
}
