//! A short run of the fuzz targets on seeded noise. An input on which they fail belongs here.

use super::{converse, decode, share_memory};
use crate::sim::Rng;

/// The user and the peer each declare both ends of "a", and the peer grants credit.
#[rustfmt::skip]
const OPENING: &[u8] = &[
    9, 0, 0,
    9, 4, 0,
    0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
    0, 0, 1, 0, 0, 3, 3, 2, 3, 203, 0,
];

fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut rng = Rng::new(seed);
    (0..len).map(|_| rng.scale(255) as u8).collect()
}

#[test]
fn what_decodes_from_noise_survives_being_encoded() {
    (0..5000).for_each(|seed| decode(&noise(seed, 200)));
}

#[test]
fn a_peer_that_follows_noise_does_no_harm() {
    for seed in 0..200 {
        let settings_and_role = [seed as u8, (seed / 64) as u8];
        converse(&[&settings_and_role, OPENING, &noise(seed, 200)].concat());
    }
}

/// The user and the peer declare the ends of "a". The peer sends a small record, for which it is
/// given a run id, and then lends a run of two records.
#[rustfmt::skip]
const RUN_ON_LOAN: &[u8] = &[
    9, 0, 0,
    0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
    0, 0, 6, 0, 0, 4, 1, 1, 0,
    9, 25, 0, 7,
    0, 32, 1, 0, 9, 0, 9, 1,
];

#[test]
fn a_process_that_follows_noise_does_no_harm() {
    for seed in 0..200 {
        let opening = [OPENING, RUN_ON_LOAN][seed as usize % 2];
        share_memory(&[&[(seed / 2) as u8], opening, &noise(seed, 200)].concat());
    }
}

/// Noise alone soon ends its link. These steps keep it up, so that lies meet runs that are unread.
#[test]
fn a_process_that_rewrites_what_it_has_lent_does_no_harm() {
    let seeds = 100;
    for seed in 0..seeds {
        let (mut rng, mut script) = (Rng::new(seed), [&[0], RUN_ON_LOAN].concat());
        for _ in 0..30 {
            let [a, b, c] = [(); 3].map(|()| rng.below(255) as u8);
            script.extend(match rng.below(4) {
                // A run of two records, copied or lent.
                0 => vec![0, 32, 1, 0, a, 0, b, c % 2],
                // Four bytes of the last loan change, often where an entry starts.
                1 | 2 => vec![0, 44, rng.pick(&[0, 128 + a % 64]), 4, a, b, c, a],
                // The user pauses, resumes, retains or reads.
                _ => vec![9, 25, 0, rng.pick(&[0, 1, 1, 5, 7])],
            });
        }
        share_memory(&script);
    }
    assert!(crate::trace::RUNS.get() > 5 * seeds);
}
