//! A fuzzer's bytes, read as choices. Most give small numbers, since those reach furthest.

pub(super) struct Script<'a>(pub(super) &'a [u8]);

impl<'a> Script<'a> {
    pub(super) fn is_over(&self) -> bool {
        self.0.is_empty()
    }

    /// 0 once the script is over.
    pub(super) fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub(super) fn below(&mut self, bound: usize) -> usize {
        usize::from(self.byte()) % bound
    }

    pub(super) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Small, or close to a power of two.
    pub(super) fn number(&mut self) -> u64 {
        match self.byte() {
            small @ 0..128 => u64::from(small % 4),
            medium @ 128..192 => u64::from(medium - 128),
            large => {
                let power = 2u64.wrapping_shl(u32::from(large - 192));
                power.wrapping_sub(self.below(9) as u64)
            }
        }
    }

    /// Up to a little over a segment.
    pub(super) fn len(&mut self) -> usize {
        (self.number() % 4200) as usize
    }

    pub(super) fn name(&mut self) -> &'static str {
        self.pick(&["a", "b", "c", ""])
    }

    pub(super) fn bytes(&mut self) -> &'a [u8] {
        let len = usize::from(self.byte()).min(self.0.len());
        self.0.split_off(..len).unwrap_or_default()
    }
}
