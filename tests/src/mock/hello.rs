//! The handshake's one message.

use bytes::{Buf, BufMut};

/// A hello. The default asks a node with 32 KiB segments for a new link that can resume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    pub versions: [u16; 2],
    pub status: u16,
    pub core: u16,
    pub required: u32,
    pub optional: u32,
    pub segment_bytes: u32,
    pub head_limit: u32,
    pub node: u128,
    pub token: u128,
    pub epoch: u64,
    pub position: u64,
    pub reserved: [u8; 44],
}

impl Default for Hello {
    fn default() -> Hello {
        Hello {
            versions: [1, 1],
            status: Hello::NEW,
            core: 0xffff,
            required: 0,
            optional: Hello::RESUMPTION,
            segment_bytes: 32 << 10,
            head_limit: 32 << 10,
            node: u128::from_le_bytes(*b"a mock of a node"),
            token: fastrand::u128(..),
            epoch: 1,
            position: 0,
            reserved: [0; 44],
        }
    }
}

impl Hello {
    pub const BYTES: usize = 128;

    pub const CHECKSUMS: u32 = 1;
    pub const RESUMPTION: u32 = 2;
    pub const RUNS: u32 = 4;
    pub const SKIPS: u32 = 16;

    pub const NEW: u16 = 0;
    pub const RESUME: u16 = 1;
    pub const WELCOME: u16 = 2;
    pub const NO_COMMON_VERSION: u16 = 3;
    pub const UNKNOWN_FEATURE: u16 = 4;
    pub const TOO_MANY_LINKS: u16 = 7;
    pub const UNKNOWN_LINK: u16 = 9;

    pub fn encode(&self) -> Vec<u8> {
        let mut out = b"RINGWEIR".to_vec();
        for field in [self.versions[0], self.versions[1], self.status, self.core] {
            out.put_u16_le(field);
        }
        for field in [
            self.required,
            self.optional,
            self.segment_bytes,
            self.head_limit,
        ] {
            out.put_u32_le(field);
        }
        out.put_u128_le(self.node);
        out.put_u128_le(self.token);
        out.put_u64_le(self.epoch);
        out.put_u64_le(self.position);
        out.put_slice(&self.reserved);
        out.put_u32_le(crc32c::crc32c(&out));
        out
    }

    /// Panics unless `bytes` is one sound hello.
    pub fn decode(bytes: &[u8]) -> Hello {
        let (body, mut checksum) = bytes.split_at(Hello::BYTES - 4);
        assert_eq!(checksum.get_u32_le(), crc32c::crc32c(body));
        let mut body = body.strip_prefix(b"RINGWEIR").expect("the magic");
        Hello {
            versions: [body.get_u16_le(), body.get_u16_le()],
            status: body.get_u16_le(),
            core: body.get_u16_le(),
            required: body.get_u32_le(),
            optional: body.get_u32_le(),
            segment_bytes: body.get_u32_le(),
            head_limit: body.get_u32_le(),
            node: body.get_u128_le(),
            token: body.get_u128_le(),
            epoch: body.get_u64_le(),
            position: body.get_u64_le(),
            reserved: body.try_into().unwrap(),
        }
    }
}
