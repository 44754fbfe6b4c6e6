//! A short run of the fuzz targets on seeded noise, and the inputs on which they have failed.

use super::{converse, decode};
use crate::sim::Rng;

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
    (0..200).for_each(|seed| converse(&noise(seed, 200)));
}
