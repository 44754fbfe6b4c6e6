use super::*;
use crate::protocol::testing::{data, key, segment};
use crate::wire::head::{self, Head, PREFIX_BYTES, Prefix, SPECULATIVE_BYTES, Unit};

/// The payloads of the test's frames. An empty one stands for a barrier, and a short one is inline.
const PAYLOADS: [&[u8]; 6] = [&[1; 300], b"", b"two", &[3; 40], b"", &[4; 700]];

/// The frames from `position` on, three to a head.
fn stream(position: u64) -> Vec<u8> {
    in_heads_of(3, position)
}

fn in_heads_of(frames: usize, position: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    for payloads in PAYLOADS[position as usize..].chunks(frames) {
        let (mut head, mut after) = (vec![0; PREFIX_BYTES], Vec::new());
        for payload in payloads {
            let mut data = data(payload.len() as u32);
            (data.checksum, data.inline) = (crc32c::crc32c(payload), data.len < 10);
            let (channel, barrier) = (0, 0);
            match data.len {
                0 => Frame::Barrier { channel, barrier }.encode(&mut head),
                _ => Frame::Data(data).encode(&mut head),
            }
            if data.inline { &mut head } else { &mut after }.extend_from_slice(payload);
        }
        let frame_bytes = head.len() - PREFIX_BYTES;
        if !after.is_empty() {
            head.resize(SPECULATIVE_BYTES, 0);
        }
        Prefix::write(&mut head, frame_bytes, 0, true);
        bytes.extend([head, after].concat());
    }
    bytes
}

struct Receiver {
    decoder: Decoder,
    delivered: Vec<Vec<u8>>,
}

impl Receiver {
    fn new() -> Receiver {
        let (mut decoder, delivered) = (Decoder::new(), Vec::new());
        decoder.buffer = ReadBuffer::new(segment(), 0, 0);
        Receiver { decoder, delivered }
    }

    fn feed(&mut self, mut bytes: &[u8]) -> Result<(), Corrupt> {
        while !bytes.is_empty() {
            let mut buffers = self.decoder.next_read_buffers(Time(0), || None).unwrap();
            for buffer in &mut buffers {
                let len = buffer.spare_len().min(bytes.len());
                buffer.extend_from_slice(bytes.split_off(..len).unwrap());
            }
            self.decoder.return_buffers(buffers, 0);
            self.decoder.collect_payloads(true)?;
            let mut unparsed = self.decoder.buffer.take();
            while let Ok(Some(Unit::Head(head))) = head::parse(unparsed.filled(), 4096, true) {
                let len = head.bytes;
                self.apply(head);
                self.decoder.buffer.on_parsed(len, None);
                unparsed.discard(len);
            }
            self.decoder.buffer.put_back(unparsed);
            while let Some((_, arrival)) = self.decoder.next_whole() {
                self.deliver(Some(arrival));
            }
        }
        Ok(())
    }

    fn apply(&mut self, mut head: Head<'_>) {
        while let Some(frame) = head.next_frame().unwrap() {
            let repeated = self.decoder.count(&frame);
            let arrival = match frame {
                Frame::Data(data) => {
                    let inline = head.inline_payload(&data).unwrap();
                    if repeated {
                        self.decoder.expect_again(data, inline).unwrap();
                        continue;
                    }
                    let target = segment().split_spare(data.len as usize);
                    self.decoder.expect(key(0), data, target, inline)
                }
                _ if repeated => continue,
                _ => self.decoder.hold(key(0), Arrival::Barrier(0)),
            };
            self.deliver(arrival);
        }
    }

    fn deliver(&mut self, arrival: Option<Arrival>) {
        self.delivered.extend(arrival.map(|arrival| match arrival {
            Arrival::Data { bytes, .. } => bytes.to_vec(),
            _ => Vec::new(),
        }));
    }
}

#[test]
fn any_split_of_the_stream_gives_the_same_frames() {
    let stream = stream(0);
    for size in 1..=stream.len() {
        let mut receiver = Receiver::new();
        (stream.chunks(size)).for_each(|chunk| receiver.feed(chunk).unwrap());
        assert_eq!(receiver.delivered, PAYLOADS, "reads of {size} bytes");
        assert_eq!(receiver.decoder.position(), 6);
    }
}

#[test]
fn a_reset_at_any_byte_loses_and_repeats_nothing() {
    let first = stream(0);
    for cut in 0..first.len() {
        let mut receiver = Receiver::new();
        receiver.feed(&first[..cut]).unwrap();
        let position = receiver.decoder.restart();
        receiver.feed(&stream(position)).unwrap();
        assert_eq!(receiver.delivered, PAYLOADS, "a reset at byte {cut}");
    }
}

#[test]
fn frames_that_come_again_may_be_cut_into_other_heads() {
    let mut receiver = Receiver::new();
    receiver.feed(&stream(0)[..SPECULATIVE_BYTES + 1]).unwrap();

    let position = receiver.decoder.restart();
    for byte in in_heads_of(1, position) {
        receiver.feed(&[byte]).unwrap();
    }

    assert_eq!(receiver.delivered, PAYLOADS);
}

#[test]
fn a_damaged_payload_holds_back_all_that_follows_until_it_comes_again() {
    let (mut receiver, mut damaged) = (Receiver::new(), stream(0));
    damaged[SPECULATIVE_BYTES] ^= 1;

    assert_eq!(receiver.feed(&damaged), Err(Corrupt));
    assert!(receiver.delivered.is_empty() && !receiver.decoder.made_progress());

    let position = receiver.decoder.restart();
    receiver.feed(&stream(position)).unwrap();
    assert_eq!(receiver.delivered, PAYLOADS);
}
