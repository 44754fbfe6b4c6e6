//! Routing by key. The arithmetic is Flink's, so the same hash picks the same channel.

/// The channel, of `channels`, that owns the key with this hash.
///
/// Each channel owns a contiguous range of the `key_groups`, which must not be zero.
pub(crate) fn channel_of(hash: i32, key_groups: u32, channels: u32) -> u32 {
    let group = key_group_of(hash, key_groups);
    (u64::from(group) * u64::from(channels) / u64::from(key_groups)) as u32
}

/// Flink's default maximum parallelism for an operator of this width.
pub(crate) fn default_count(channels: u32) -> u32 {
    (channels + channels / 2)
        .next_power_of_two()
        .clamp(128, 32768)
}

fn key_group_of(hash: i32, key_groups: u32) -> u32 {
    // Java has no absolute value for the least integer; Flink takes zero.
    let mixed = murmur3(hash.cast_unsigned()).cast_signed();
    mixed.checked_abs().unwrap_or(0).cast_unsigned() % key_groups
}

/// MurmurHash3 of one 32-bit word, with a seed of zero.
fn murmur3(word: u32) -> u32 {
    let block = word
        .wrapping_mul(0xcc9e_2d51)
        .rotate_left(15)
        .wrapping_mul(0x1b87_3593);
    let mut hash = block
        .rotate_left(13)
        .wrapping_mul(5)
        .wrapping_add(0xe654_6b64);
    hash ^= size_of::<u32>() as u32;
    hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
    hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
    hash ^ (hash >> 16)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flink_answers::{cases, number};

    #[test]
    fn a_hash_picks_the_channel_that_flink_picks() {
        for case in cases("key-groups") {
            let hash = number(&case, "hash");
            let groups = number(&case, "max_parallelism");
            let channel = channel_of(hash, groups, number(&case, "parallelism"));

            assert_eq!(key_group_of(hash, groups), case["key_group"], "{case}");
            assert_eq!(channel, case["operator_index"], "{case}");
        }
    }

    #[test]
    fn the_widest_partition_does_not_overflow() {
        for hash in [i32::MIN, -1, 0, 1, i32::MAX] {
            assert_eq!(
                channel_of(hash, u32::MAX, u32::MAX),
                key_group_of(hash, u32::MAX)
            );
        }
    }
}
