//! What a product's tiles bring into cache while they multiply: the next band of A, and the next block of B.

use super::Block;
use crate::kernels::listed::RUN;
use crate::simd::{LINE_FLOATS, Src};

/// Where a tile starts to fetch, and how far that moves on in each turn of its loop.
#[derive(Clone, Copy)]
pub struct Fetch {
    position: usize,
    pace: usize,
}

/// What one tile fetches.
pub struct Fetches<'a> {
    pub a: Src<'a>,
    /// Two places in A, which take turns.
    pub in_turn: [usize; 2],
    pub pace: usize,
    pub upcoming: Src<'a>,
    pub piece: Fetch,
}

impl Fetches<'_> {
    #[inline(always)]
    pub fn turn(&mut self) {
        self.a.prefetch(self.in_turn[0]);
        self.in_turn = [self.in_turn[1], self.in_turn[0] + self.pace];
        self.upcoming.prefetch(self.piece.position);
        self.piece.position += self.piece.pace;
    }
}

/// Deals out the upcoming runs to the tiles, a piece to each.
pub struct Pieces {
    next: Fetch,
    len: usize,
    in_run: usize,
    left_in_run: usize,
    runs_left: usize,
    to_next_run: usize,
}

impl Pieces {
    #[inline(always)]
    pub fn new(block: &Block, tiles: usize) -> Self {
        let upcoming = &block.upcoming;
        let turns = (block.steps / RUN).max(1);
        let pace = upcoming.len.div_ceil((tiles / upcoming.runs).max(1) * turns).min(LINE_FLOATS);
        let len = pace * turns;
        let in_run = upcoming.len.div_ceil(len.max(1)).max(1);
        let to_next_run = upcoming.stride.wrapping_sub(in_run * len);
        let next = Fetch { position: 0, pace };
        Self { next, len, in_run, left_in_run: in_run, runs_left: upcoming.runs, to_next_run }
    }

    #[inline(always)]
    pub fn take(&mut self) -> Fetch {
        if self.runs_left == 0 {
            return Fetch { position: 0, pace: 0 };
        }
        let piece = self.next;
        self.next.position += self.len;
        self.left_in_run -= 1;
        if self.left_in_run == 0 {
            self.next.position = self.next.position.wrapping_add(self.to_next_run);
            self.left_in_run = self.in_run;
            self.runs_left -= 1;
        }
        piece
    }
}
