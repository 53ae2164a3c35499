//! Gives each buffer its place in the arena. Buffers that are never needed together share memory, and the latest to be
//! freed is likely still in cache.

use crate::Error;
use crate::graph::Result;
use crate::graph::program::{Buffer, Place, Program};
use crate::simd::LINE_FLOATS;
use std::collections::BTreeMap;

/// The free runs of an arena by their starts. All from `end` on is free too.
#[derive(Default)]
struct Gaps {
    lens: BTreeMap<usize, usize>,
    end: usize,
    peak: usize,
}

impl Gaps {
    /// From the smallest gap that holds it.
    fn take(&mut self, len: usize) -> Result<usize> {
        let best = self.lens.iter().filter(|(_, room)| **room >= len).min_by_key(|(_, room)| **room);
        if let Some((&start, &room)) = best {
            self.lens.remove(&start);
            self.lens.extend((room > len).then_some((start + len, room - len)));
            return Ok(start);
        }
        let start = self.end;
        self.end = start.checked_add(len).ok_or(Error::OutOfMemory)?;
        self.peak = self.peak.max(self.end);
        Ok(start)
    }

    fn free(&mut self, mut start: usize, len: usize) {
        let end = start + len + self.lens.remove(&(start + len)).unwrap_or(0);
        if let Some((&before, _)) =
            self.lens.range(..start).next_back().filter(|(before, room)| *before + *room == start)
        {
            self.lens.remove(&before);
            start = before;
        }
        if end == self.end {
            self.end = start;
        } else {
            self.lens.insert(start, end - start);
        }
    }
}

impl Program {
    pub(in crate::graph) fn place_memory(&mut self) -> Result<()> {
        let imports: Vec<Place> = self.inputs.iter().flatten().filter_map(|port| port.converted).collect();
        let exports = || self.outputs.iter().filter_map(|port| port.converted);
        let mut last_uses = vec![0; self.buffers.len()];
        for (index, step) in self.steps.iter().enumerate() {
            step.reads.iter().chain([&step.writes]).for_each(|place| last_uses[place.buffer] = index);
        }
        exports().for_each(|place| last_uses[place.buffer] = usize::MAX);
        let len_of =
            |buffer: usize| if let Buffer::Arena { len, .. } = self.buffers[buffer] { len } else { 0 };
        let room_of = |buffer: usize| len_of(buffer).next_multiple_of(LINE_FLOATS);
        let is_whole = |place: &Place| place.len == len_of(place.buffer);
        let (mut gaps, mut starts) = (Gaps::default(), vec![None; self.buffers.len()]);
        for place in imports {
            starts[place.buffer] = Some(gaps.take(room_of(place.buffer))?);
        }
        for (index, step) in self.steps.iter().enumerate() {
            let written = step.writes.buffer;
            if starts[written].is_none() && len_of(written) > 0 {
                let is_spent = |read: &Place| {
                    last_uses[read.buffer] == index
                        && is_whole(read)
                        && read.len == len_of(written)
                        && is_whole(&step.writes)
                };
                starts[written] =
                    match step.may_replace.iter().map(|&operand| step.reads[operand]).find(is_spent) {
                        Some(spent) => {
                            last_uses[spent.buffer] = usize::MAX;
                            starts[spent.buffer]
                        }
                        None => Some(gaps.take(room_of(written))?),
                    };
            }
            for place in step.reads.iter().chain([&step.writes]).filter(|place| len_of(place.buffer) > 0) {
                if let Some(start) = starts[place.buffer].filter(|_| last_uses[place.buffer] == index) {
                    gaps.free(start, room_of(place.buffer));
                    last_uses[place.buffer] = usize::MAX;
                }
            }
        }
        for (buffer, placed) in self.buffers.iter_mut().zip(starts) {
            if let (Buffer::Arena { start, .. }, Some(placed)) = (buffer, placed) {
                *start = placed;
            }
        }
        let scratch = self.steps.iter().map(|step| step.need.workspace_len()).max().unwrap_or(0);
        (self.scratch_start, self.arena_len) = (gaps.peak, gaps.peak.saturating_add(scratch));
        Ok(())
    }
}
