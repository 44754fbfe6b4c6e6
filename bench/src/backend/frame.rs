//! The framing for backends that carry only bytes: a length, a channel, and the message.

pub const HEADER: usize = 6;

/// Writes the header at the start of `frame`, and returns the rest, for the message.
#[inline(always)]
pub fn start(frame: &mut [u8], channel: usize) -> &mut [u8] {
    let (header, message) = frame.split_at_mut(HEADER);
    header[..4].copy_from_slice(&(message.len() as u32).to_le_bytes());
    header[4..].copy_from_slice(&(channel as u16).to_le_bytes());
    message
}

/// The length of the frame that starts `bytes`, once its header is there.
#[inline(always)]
pub fn len(bytes: &[u8]) -> Option<usize> {
    let &[a, b, c, d, ..] = bytes.first_chunk::<HEADER>()?;
    Some(HEADER + u32::from_le_bytes([a, b, c, d]) as usize)
}

/// The channel and the whole frame at the start of `bytes`, once all of it is there.
#[inline(always)]
pub fn first(bytes: &[u8]) -> Option<(usize, &[u8])> {
    let &[.., low, high] = bytes.first_chunk::<HEADER>()?;
    Some((
        u16::from_le_bytes([low, high]).into(),
        bytes.get(..len(bytes)?)?,
    ))
}

/// Hands over the messages of the whole frames in `bytes`, and returns what is left.
#[inline(always)]
pub fn each_message<'a>(mut bytes: &'a [u8], each: &mut impl FnMut(usize, &[u8])) -> &'a [u8] {
    while let Some((channel, frame)) = first(bytes) {
        each(channel, &frame[HEADER..]);
        bytes = &bytes[frame.len()..];
    }
    bytes
}
