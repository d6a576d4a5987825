//! Bytes that are written once into new memory, and that no stage changes.

/// The most bytes that are written at a time. A tensor's padding can be hundreds of megabytes, and a
/// copy of all of it would not be within the run's memory budget.
const PIECE_BYTES: usize = 1 << 20;

/// `count` copies of `pattern`, one after another from `offset` on.
pub(crate) struct Preset {
    /// Whether they go into device memory, which for a slot is its picture block.
    pub(crate) on_device: bool,
    pub(crate) offset: usize,
    pub(crate) pattern: Vec<u8>,
    pub(crate) count: usize,
}

impl Preset {
    /// Calls `write` with the offset and the bytes of each piece.
    pub(crate) fn write_with<E>(
        &self,
        mut write: impl FnMut(usize, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let length = self.pattern.len() * self.count;
        let piece = self.pattern.repeat(self.count.min(PIECE_BYTES / self.pattern.len()));
        for start in (0..length).step_by(piece.len()) {
            write(self.offset + start, &piece[..piece.len().min(length - start)])?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pieces_continue_the_pattern() {
        let preset = Preset { on_device: false, offset: 2, pattern: vec![1, 2, 3], count: 800_000 };
        let mut written = vec![0; 2];
        let appended = preset.write_with(|offset, bytes| {
            assert!(offset == written.len() && bytes.len() <= PIECE_BYTES);
            written.extend(bytes);
            Ok::<_, ()>(())
        });
        assert!(appended.is_ok() && written[2..] == [1, 2, 3].repeat(800_000));
    }
}
