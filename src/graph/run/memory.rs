//! A runner's memory. Fresh pages are slow, so it is kept from run to run and from size to size.

use crate::graph::Result;
use crate::runtime::Bytes;
use std::sync::Arc;

/// Memory that is larger than this many runs in a row have needed is given back.
const PATIENT_RUNS: usize = 40;
/// The same for an output's memory that none of them has used.
const PATIENT_RUNS_FOR_OUTPUTS: usize = 8;
/// An output's memory may be this many times as large as the output.
const MAX_WASTE: usize = 4;
const MIN_OUTPUT_BYTES: usize = 256;

/// With room to grow, as a decoder's needs do. That takes no memory until it is touched.
fn roomy(len: usize) -> Result<Bytes> {
    const MAX_SPARE_BYTES: usize = 1 << 26;
    Ok(Bytes::zeroed(len.saturating_add((len / 2).min(MAX_SPARE_BYTES)))?)
}

/// The working memory of all programs.
#[derive(Default)]
pub struct Arena {
    bytes: Bytes,
    /// The most that has been asked for in the current period of runs.
    recent_need: usize,
    runs: usize,
}

impl Arena {
    pub fn at_least(&mut self, len: usize) -> Result<&mut [u8]> {
        if self.bytes.len() < len {
            // The old memory goes first, so that the two are never held together.
            self.bytes = Bytes::default();
            self.bytes = roomy(len)?;
        }
        self.recent_need = self.recent_need.max(len);
        Ok(&mut self.bytes[..len])
    }

    pub fn end_run(&mut self) {
        self.runs += 1;
        if self.runs.is_multiple_of(PATIENT_RUNS)
            && std::mem::take(&mut self.recent_need) < self.bytes.len() / 2
        {
            self.bytes = Bytes::default();
        }
    }
}

/// The memory of the arrays that have been handed out. A block is free again when it is held only here.
#[derive(Default)]
pub struct Recycler {
    blocks: Vec<Block>,
    runs: usize,
}

struct Block {
    memory: Arc<Bytes>,
    last_run: usize,
}

impl Block {
    fn is_free(&self) -> bool {
        Arc::strong_count(&self.memory) == 1
    }
}

impl Recycler {
    /// Memory that nothing else holds. It is lent again once it has been [noted](Self::note).
    pub fn take(&mut self, len: usize) -> Result<Arc<Bytes>> {
        let len = len.max(MIN_OUTPUT_BYTES);
        let free = || self.blocks.iter().enumerate().filter(|(_, block)| block.is_free());
        let fitting =
            free().filter(|(_, block)| (len..=len.saturating_mul(MAX_WASTE)).contains(&block.memory.len()));
        if let Some((index, _)) = fitting.min_by_key(|(_, block)| block.memory.len()) {
            return Ok(self.blocks.swap_remove(index).memory);
        }
        // The largest that is too small has most likely been outgrown.
        let outgrown =
            free().filter(|(_, block)| block.memory.len() < len).max_by_key(|(_, block)| block.memory.len());
        if let Some((index, _)) = outgrown {
            self.blocks.swap_remove(index);
        }
        roomy(len).map(Arc::new)
    }

    pub fn note(&mut self, memory: &Arc<Bytes>) {
        self.blocks.push(Block { memory: memory.clone(), last_run: self.runs });
    }

    pub fn end_run(&mut self) {
        self.runs += 1;
        self.blocks.retain(|block| self.runs - block.last_run <= PATIENT_RUNS_FOR_OUTPUTS);
    }
}
