//! Gives each buffer its place in the arena. Buffers that are never needed together share memory, and the latest to be
//! freed is likely still in cache.

use crate::Error;
use crate::graph::Result;
use crate::graph::run::{Buffer, Place, Program, Step};
use crate::simd::LINE_BYTES;
use std::collections::BTreeMap;
use std::ops::Range;

/// Looking at all gaps would take a graph with very many live values quadratic time.
const GAPS_TO_COMPARE: usize = 64;

/// The free runs of an arena.
#[derive(Default)]
struct Gaps {
    /// The end of each, by its start.
    ends: BTreeMap<usize, usize>,
    /// All from here on is free too.
    top: usize,
    peak: usize,
}

impl Gaps {
    /// From the smallest gap that holds it.
    fn take(&mut self, len: usize) -> Result<Range<usize>> {
        let gaps = self.ends.iter().take(GAPS_TO_COMPARE).map(|(&start, &end)| start..end);
        if let Some(gap) = gaps.filter(|gap| gap.len() >= len).min_by_key(Range::len) {
            self.ends.remove(&gap.start);
            self.ends.extend((gap.len() > len).then_some((gap.start + len, gap.end)));
            return Ok(gap.start..gap.start + len);
        }
        let start = self.top;
        self.top = start.checked_add(len).ok_or(Error::OutOfMemory)?;
        self.peak = self.peak.max(self.top);
        Ok(start..self.top)
    }

    /// Joins it with the gaps on either side.
    fn free(&mut self, mut gap: Range<usize>) {
        gap.end = self.ends.remove(&gap.end).unwrap_or(gap.end);
        let before = self.ends.range(..gap.start).next_back();
        if let Some((&start, _)) = before.filter(|(_, end)| **end == gap.start) {
            self.ends.remove(&start);
            gap.start = start;
        }
        if gap.end == self.top {
            self.top = gap.start;
        } else {
            self.ends.insert(gap.start, gap.end);
        }
    }
}

/// A buffer's time in the arena.
#[derive(Clone, Default)]
struct Life {
    /// Zero if it lies elsewhere.
    len: usize,
    last_step: usize,
    /// Its memory, from its first step to its last.
    room: Option<Range<usize>>,
}

fn lives_of(program: &Program) -> Vec<Life> {
    let len_of = |buffer: &Buffer| if let Buffer::Arena { len, .. } = *buffer { len } else { 0 };
    let mut lives: Vec<Life> =
        program.buffers.iter().map(|buffer| Life { len: len_of(buffer), ..Life::default() }).collect();
    for (number, step) in program.steps.iter().enumerate() {
        program.places_of(step).iter().for_each(|place| lives[place.buffer].last_step = number);
    }
    lives
}

/// The buffer of an operand that this step is the last to need, and that it may overwrite with all of `written`.
fn spent_operand(
    program: &Program,
    lives: &[Life],
    number: usize,
    step: &Step,
    written: &Place,
) -> Option<usize> {
    let len = lives[written.buffer].len;
    let fits = |place: &Place| place.len == len && lives[place.buffer].len == len;
    let is_spent = |place: &&Place| fits(written) && fits(place) && lives[place.buffer].last_step == number;
    program.replaceable_by(step).find(is_spent).map(|place| place.buffer)
}

pub fn place_buffers(program: &mut Program) -> Result<()> {
    let mut lives = lives_of(program);
    let mut gaps = Gaps::default();
    let mut starts = vec![0; lives.len()];
    for (number, step) in program.steps.iter().enumerate() {
        for written in &program.places_of(step)[step.read_count..] {
            let Life { len: len @ 1.., room: None, .. } = lives[written.buffer] else { continue };
            let inherited = spent_operand(program, &lives, number, step, written)
                .and_then(|spent| lives[spent].room.take());
            let room = inherited.map_or_else(|| gaps.take(len.next_multiple_of(LINE_BYTES)), Ok)?;
            starts[written.buffer] = room.start;
            lives[written.buffer].room = Some(room);
        }
        for place in program.places_of(step) {
            let life = &mut lives[place.buffer];
            if let Some(room) = life.room.take_if(|_| life.last_step == number) {
                gaps.free(room);
            }
        }
    }
    for (buffer, placed) in program.buffers.iter_mut().zip(starts) {
        if let Buffer::Arena { start, .. } = buffer {
            *start = placed;
        }
    }
    let scratch = program.steps.iter().map(|step| step.need.workspace_len()).max().unwrap_or(0);
    program.scratch_start = gaps.peak;
    program.arena_len = gaps.peak.saturating_add(scratch.saturating_mul(size_of::<f32>()));
    Ok(())
}
