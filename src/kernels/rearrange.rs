//! Moves a block between two tensors with any strides: by runs, transposed squares or shuffles, or float by float.

use super::loops::{Loop, Loops, View};
use crate::simd::{Dst, GridShape, Isa, LINE_FLOATS, Simd, Src, dispatch};

// Rough cycles, to choose a route by.
const CALL: f64 = 120.0;
const BLOCK: f64 = 25.0;
const RUN: f64 = 1.5;
const VECTOR: f64 = 2.0;
const SQUARE_FOR_EACH_LANE_PAIR: f64 = 0.33;
const FLOAT: f64 = 1.2;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Overwrite,
    /// The same, but in the order of the source, because that comes from beyond the cache.
    Gather,
    /// The target's axes may overlap. Each float then gets its terms in an order that the shapes decide.
    Add,
}

/// What the three innermost loops do.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    /// The first is contiguous on both sides.
    Runs,
    /// The first is contiguous in the source, and the second in the target.
    Squares,
    /// The first takes every other float of the source, and is contiguous in the target.
    Evens,
    /// The first is contiguous in the source, and the second pairs two such lines in the target.
    Pairs,
    Floats,
}

#[derive(Clone, Copy)]
struct Route {
    way: Way,
    isa: Isa,
    inner: [Loop; 3],
    outer: Loops,
}

impl Route {
    fn new<const AXES: usize>(
        isa: Isa,
        sides: [usize; AXES],
        strides: [[usize; AXES]; 2],
        mode: Mode,
    ) -> Self {
        // Following the source keeps additions to the same floats apart.
        let loops =
            Loops::new(sides, strides, |each| if mode == Mode::Overwrite { each.to } else { each.from });
        let route = |way: Way| {
            let mut outer = loops;
            let longest = loops.iter().take(2).map(|each| each.len).max();
            let first = match way {
                Way::Runs => outer.take(|each| each.from == 1 && each.to == 1)?,
                Way::Squares => outer.take(|each| each.from == 1 && mode != Mode::Add)?,
                Way::Evens => outer.take(|each| each.from == 2 && each.to == 1 && mode != Mode::Add)?,
                Way::Pairs => outer.take(|each| each.from == 1 && each.to == 2 && mode != Mode::Add)?,
                Way::Floats => outer.take(|each| Some(each.len) == longest).unwrap_or(Loop::ONCE),
            };
            let second = match way {
                Way::Squares => outer.take(|each| each.to == 1)?,
                Way::Pairs => outer.take(|each| each.to == 1 && each.len == 2)?,
                _ => outer.take_innermost(),
            };
            let isa = if way == Way::Squares { isa.fitting(first.len.min(second.len)) } else { isa };
            Some(Self { way, isa, inner: [first, second, outer.take_innermost()], outer })
        };
        let routes =
            [Way::Floats, Way::Runs, Way::Squares, Way::Evens, Way::Pairs].into_iter().filter_map(route);
        routes.min_by(|a, b| a.cycles().total_cmp(&b.cycles())).expect("floats can always be moved")
    }

    fn cycles(&self) -> f64 {
        let lanes = self.isa.lanes();
        let [first, second, third] = self.inner.map(|each| each.len);
        let plane = match self.way {
            Way::Runs => second as f64 * (RUN + VECTOR * first.div_ceil(lanes) as f64),
            Way::Squares => {
                let square = VECTOR * 4.0 + SQUARE_FOR_EACH_LANE_PAIR * (lanes * lanes) as f64;
                first.div_ceil(lanes) as f64 * second.div_ceil(lanes) as f64 * square
            }
            Way::Evens => second as f64 * (2.0 * RUN + 2.0 * VECTOR * first.div_ceil(lanes) as f64),
            Way::Pairs => 2.0 * RUN + VECTOR * (first.div_ceil(lanes) * (2 + lanes.ilog2() as usize)) as f64,
            Way::Floats => second as f64 * (2.0 * RUN + FLOAT * first as f64),
        };
        CALL + self.outer.turns() * (BLOCK + third as f64 * (plane + RUN))
    }
}

/// An estimate for [`rearrange`], with both tensors in cache.
pub fn rearrange_cycles<const AXES: usize>(
    isa: Isa,
    sides: [usize; AXES],
    strides: [[usize; AXES]; 2],
) -> f64 {
    Route::new(isa, sides, strides, Mode::Overwrite).cycles()
}

/// Writes no float outside the block, and reads none before its first or after its last.
pub fn rearrange<const AXES: usize>(
    isa: Isa,
    sides: [usize; AXES],
    from: &View<Src, AXES>,
    to: &View<Dst, AXES>,
    mode: Mode,
) {
    if !sides.contains(&0) {
        follow(&Route::new(isa, sides, [from.strides, to.strides], mode), from.data, to.data, mode);
    }
}

/// Fills a block with zeros.
pub fn clear<const AXES: usize>(sides: [usize; AXES], to: &View<Dst, AXES>) {
    let mut loops = Loops::new(sides, [to.strides; 2], |each| each.to);
    let len = loops.take(|each| each.to == 1).map_or(1, |line| line.len);
    loops.for_each(|_, start| to.data.part(start, len).fill(0.0));
}

/// Asks for all cache lines of a block at once, if its runs are too short for the CPU to see the next one coming.
pub fn fetch<const AXES: usize>(sides: [usize; AXES], from: &View<Src, AXES>) {
    const LONG_RUN: usize = 512;
    let mut loops = Loops::new(sides, [from.strides; 2], |each| each.from);
    let run = loops.take(|each| each.from < LINE_FLOATS).map_or(1, |run| (run.len - 1) * run.from + 1);
    let rows = loops.take_innermost();
    if run < LONG_RUN {
        loops.for_each(|start, _| {
            for row in (0..rows.len).map(|row| start + row * rows.from) {
                from.data.prefetch_lines(row, run.div_ceil(LINE_FLOATS));
                from.data.prefetch(row + run - 1);
            }
        });
    }
}

fn follow(route: &Route, from: Src, to: Dst, mode: Mode) {
    macro_rules! each_block {
        ($($kernel:tt)+) => {
            dispatch!(route.isa, simd => route.outer.for_each(#[inline(always)] |source, target| {
                $($kernel)+(simd, route.inner, from.skip(source), to.skip(target))
            }))
        };
    }
    match (route.way, mode) {
        (Way::Runs, Mode::Add) => each_block!(runs::<_, true>),
        (Way::Runs, _) => each_block!(runs::<_, false>),
        (Way::Squares, _) => each_block!(squares),
        (Way::Evens, _) => each_block!(evens),
        (Way::Pairs, _) => each_block!(pairs),
        (Way::Floats, _) => route.outer.for_each(|source, target| {
            let floats = if mode == Mode::Add { floats::<true> } else { floats::<false> };
            floats(route.inner, from.skip(source), to.skip(target));
        }),
    }
}

#[inline(always)]
fn runs<S: Simd, const ADDS: bool>(simd: S, [run, rows, planes]: [Loop; 3], from: Src, to: Dst) {
    let source = from.rows([(planes.len, planes.from), (rows.len, rows.from)], run.len);
    let target = to.rows([(planes.len, planes.to), (rows.len, rows.to)], run.len);
    let whole = run.len / S::LANES;
    let vectors = GridShape::new([(whole, S::LANES)], S::LANES);
    for plane in 0..planes.len {
        let mut sources = source.walk([plane, 0]);
        let mut targets = target.walk([plane, 0]);
        for _ in 0..rows.len {
            let from = sources.step();
            let to = targets.step();
            let mut reads = from.walk(0, &vectors);
            let mut writes = to.walk(0, &vectors);
            for _ in 0..whole {
                let value = reads.step().load(simd, 0);
                let to = writes.step();
                to.store(simd, 0, if ADDS { simd.add(value, to.load(simd, 0)) } else { value });
            }
            let at = whole * S::LANES;
            if at < run.len {
                let mut value = from.load_clipped(simd, at as isize, simd.zero());
                if ADDS {
                    value = simd.add(value, to.load_clipped(simd, at as isize, simd.zero()));
                }
                to.store_clipped(simd, at, value);
            }
        }
    }
}

#[inline(always)]
fn squares<S: Simd>(simd: S, [read, written, planes]: [Loop; 3], from: Src, to: Dst) {
    let sides = [read.len.min(S::LANES), written.len.min(S::LANES)];
    let source = GridShape::new([(sides[1], written.from)], sides[0]);
    let target = GridShape::new([(sides[0], read.to)], sides[1]);
    // The inner loop streams through the tensor whose lines are further apart.
    let streams_target = written.from < read.to;
    let [outer_len, inner_len] =
        if streams_target { [read.len, written.len] } else { [written.len, read.len] };
    for plane in 0..planes.len {
        for outer in (0..outer_len).step_by(S::LANES) {
            for inner in (0..inner_len).step_by(S::LANES) {
                let [x, y] = if streams_target { [outer, inner] } else { [inner, outer] };
                // The last square overlaps its neighbour.
                let [x, y] = [x.min(read.len - sides[0]), y.min(written.len - sides[1])];
                let mut reads = from.walk(plane * planes.from + y * written.from + x, &source);
                let mut writes = to.walk(plane * planes.to + x * read.to + y, &target);
                let mut square = simd.square(simd.zero());
                if sides == [S::LANES; 2] {
                    for lane in 0..S::LANES {
                        let line = reads.step();
                        line.prefetch(2 * S::LANES);
                        square[lane] = line.load(simd, 0);
                    }
                    let square = simd.transpose(square);
                    for lane in 0..S::LANES {
                        writes.step().store(simd, 0, square[lane]);
                    }
                    continue;
                }
                for lane in 0..S::LANES {
                    if lane < sides[1] {
                        square[lane] = reads.step().load_clipped(simd, 0, simd.zero());
                    }
                }
                let square = simd.transpose(square);
                for lane in 0..S::LANES {
                    if lane < sides[0] {
                        writes.step().store_clipped(simd, 0, square[lane]);
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn evens<S: Simd>(simd: S, [line, rows, planes]: [Loop; 3], from: Src, to: Dst) {
    let source = from.rows([(planes.len, planes.from), (rows.len, rows.from)], 2 * line.len - 1);
    let target = to.rows([(planes.len, planes.to), (rows.len, rows.to)], line.len);
    for plane in 0..planes.len {
        for row in 0..rows.len {
            let from = source.at([plane, row]);
            let to = target.at([plane, row]);
            for at in (0..line.len).step_by(S::LANES) {
                let low = from.load_or(simd, (2 * at) as isize, simd.zero());
                let high = from.load_or(simd, (2 * at + S::LANES) as isize, simd.zero());
                to.store_clipped(simd, at, simd.evens(low, high));
            }
        }
    }
}

#[inline(always)]
fn pairs<S: Simd>(simd: S, [line, pair, rows]: [Loop; 3], from: Src, to: Dst) {
    let source = from.rows([(rows.len, rows.from), (2, pair.from)], line.len);
    let target = to.rows([(rows.len, rows.to)], 2 * line.len);
    for row in 0..rows.len {
        let first = source.at([row, 0]);
        let second = source.at([row, 1]);
        let to = target.at([row]);
        for at in (0..line.len).step_by(S::LANES) {
            let mut low = first.load_or(simd, at as isize, simd.zero());
            let mut high = second.load_or(simd, at as isize, simd.zero());
            // Each round rotates the bits of a float's position by one, and all but a full turn interleaves.
            for _ in 0..S::LANES.ilog2() {
                (low, high) = (simd.evens(low, high), simd.odds(low, high));
            }
            to.store_clipped(simd, 2 * at, low);
            if 2 * at + S::LANES < to.len() {
                to.store_clipped(simd, 2 * at + S::LANES, high);
            }
        }
    }
}

fn floats<const ADDS: bool>([line, rows, planes]: [Loop; 3], from: Src, to: Dst) {
    let source = from.rows([(planes.len, planes.from), (rows.len, rows.from), (line.len, line.from)], 1);
    let target = to.rows([(planes.len, planes.to), (rows.len, rows.to), (line.len, line.to)], 1);
    for plane in 0..planes.len {
        for row in 0..rows.len {
            for index in 0..line.len {
                let value = source.at([plane, row, index]).get(0);
                let to = target.at([plane, row, index]);
                to.set(0, if ADDS { value + to.get(0) } else { value });
            }
        }
    }
}
