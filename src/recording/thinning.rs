//! Chooses the blocks that a recording keeps when it is thinned out to stay within its size limit.

use std::cmp::Reverse;

/// The blocks that are kept on either side of an incident, which cover about a second.
const NEIGHBOURS: usize = 2;

/// What is remembered of a block that has been written to the file.
#[derive(Clone, Copy)]
pub(super) struct StoredBlock {
    pub(super) length: u32,
    /// The severity of the block's worst frame, or zero if no frame was in trouble.
    pub(super) severity: u32,
    pub(super) has_aggregates: bool,
}

/// Returns, for each block, whether to keep it. The kept blocks take at most `budget` bytes.
///
/// The newest blocks get a quarter of the budget. The rest goes to the blocks with the worst frames
/// and to their neighbours, and whatever those leave goes to the next newest. Old aggregates are
/// never kept, since the thinned file gets new ones.
pub(super) fn blocks_to_keep(blocks: &[StoredBlock], budget: u64) -> Vec<bool> {
    let newest_first: Vec<usize> =
        (0..blocks.len()).rev().filter(|&index| !blocks[index].has_aggregates).collect();
    let worst_first = near_trouble(blocks, &newest_first);

    let mut selection = Selection { blocks, is_kept: vec![false; blocks.len()], bytes: 0 };
    selection.fill(&newest_first, budget / 4);
    selection.fill(&worst_first, budget);
    selection.fill(&newest_first, budget);
    selection.is_kept
}

/// Returns those of `candidates` that have a troubled frame or are next to one, the worst first.
fn near_trouble(blocks: &[StoredBlock], candidates: &[usize]) -> Vec<usize> {
    let mut ranked = Vec::new();
    for (position, &index) in candidates.iter().enumerate() {
        let first = position.saturating_sub(NEIGHBOURS);
        let end = candidates.len().min(position + NEIGHBOURS + 1);
        let severities = candidates[first..end].iter().map(|&other| blocks[other].severity);
        let worst_nearby = severities.max().unwrap_or(0);
        if worst_nearby > 0 {
            ranked.push((worst_nearby, index));
        }
    }
    ranked.sort_by_key(|&(worst_nearby, index)| {
        Reverse((worst_nearby, blocks[index].severity, index))
    });
    ranked.into_iter().map(|(_, index)| index).collect()
}

struct Selection<'a> {
    blocks: &'a [StoredBlock],
    is_kept: Vec<bool>,
    bytes: u64,
}

impl Selection<'_> {
    /// Keeps blocks in the given order, until the next one would take the total past `budget`.
    fn fill(&mut self, order: &[usize], budget: u64) {
        for &index in order {
            if self.is_kept[index] {
                continue;
            }
            let length = u64::from(self.blocks[index].length);
            if self.bytes + length > budget {
                return;
            }
            self.is_kept[index] = true;
            self.bytes += length;
        }
    }
}
