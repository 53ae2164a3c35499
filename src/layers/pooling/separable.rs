//! Pooling as a pass along each axis of a padded block. Its time for each input barely depends on the window or on
//! the plane's shape, and any plane splits into tasks.

use crate::error::Error;
use crate::kernels::loops::{View, dense_strides, offset_of};
use crate::kernels::pooling::{Numbered, Reduction, Runs, SLACK, Windows, divide_by_areas, reduce_runs};
use crate::kernels::rearrange::{Mode, clear, rearrange};
use crate::kernels::window::within;
use crate::kernels::window_axis::WindowAxis;
use crate::layers::split::{Parts, unravel};
use crate::runtime::blocks::L1_FLOATS;
use crate::runtime::{Context, Need, Scratch, Subnormals};
use crate::simd::{Dst, Isa, PANEL, Span, Src};
use std::ops::Range;

/// A task's results, unless the windows are too large for that. Its blocks then stay in the level-1 cache.
const TILE_FLOATS: usize = L1_FLOATS / 2;
const MIN_TILE_COLUMNS: usize = 256;
/// A tile's side is this many windows or more, so that little of its block is shared with its neighbours.
const MIN_WINDOWS_IN_TILE: usize = 6;
/// A float holds the numbers of this many inputs exactly.
const MAX_BLOCK_FLOATS: usize = 1 << f32::MANTISSA_DIGITS;
/// Blocks that are this many times their tensors are mostly padding, which other ways skip.
const MAX_INFLATION: usize = 16;
const ORDER: [usize; 3] = [0, 1, 2];

/// Along one axis, result `r` reduces the `taps` positions from `start + r · stride` on. Source `s` lies at position
/// `s · spread`, and the other positions are padding.
#[derive(Clone, Copy)]
struct Line {
    sources: usize,
    results: usize,
    taps: usize,
    start: isize,
    stride: usize,
    spread: usize,
}

impl Line {
    fn forwards(axis: &WindowAxis) -> Self {
        let WindowAxis { input, outputs, window, stride, before, .. } = *axis;
        Self { sources: input, results: outputs, taps: window, start: -(before as isize), stride, spread: 1 }
    }

    /// Each input sums the outputs whose windows hold it.
    fn backwards(axis: &WindowAxis) -> Self {
        let WindowAxis { input, outputs, window, stride, before, .. } = *axis;
        let start = before as isize + 1 - window as isize;
        Self { sources: outputs, results: input, taps: window, start, stride: 1, spread: stride }
    }

    fn changes_nothing(&self) -> bool {
        (self.taps, self.start, self.stride, self.spread, self.sources) == (1, 0, 1, 1, self.results)
    }

    fn positions(&self, results: usize) -> usize {
        (results - 1).saturating_mul(self.stride).saturating_add(self.taps)
    }

    fn first_position(&self, results: &Range<usize>) -> isize {
        self.start + (results.start * self.stride) as isize
    }

    fn sources_of(&self, results: &Range<usize>) -> Range<usize> {
        within(-self.first_position(results), self.spread, self.positions(results.len()), self.sources)
    }

    fn most_sources(&self, results: usize) -> usize {
        self.positions(results).div_ceil(self.spread).min(self.sources)
    }
}

/// Planes, rows and columns.
type Tile = [Range<usize>; 3];

/// A tile's floats, from its first on.
#[derive(Clone, Copy)]
struct Values<'a> {
    data: Numbered<Src<'a>>,
    strides: [usize; 3],
}

impl<'a> Values<'a> {
    fn of(data: Numbered<Dst<'a>>, strides: [usize; 3]) -> Self {
        Self { data: Numbered { values: data.values.src(), numbers: data.numbers.map(Dst::src) }, strides }
    }

    fn plain(view: View<Src<'a>, 3>) -> Self {
        Self { data: Numbered { values: view.data, numbers: None }, strides: view.strides }
    }

    fn view(&self) -> View<Src<'a>, 3> {
        View { data: self.data.values, strides: self.strides }
    }
}

fn sides_of(tile: &Tile) -> [usize; 3] {
    tile.each_ref().map(Range::len)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Output,
    InputGradient,
}

pub struct Separable {
    windows: Windows,
    isa: Isa,
    goal: Goal,
    forwards: [Line; 2],
    backwards: [Line; 2],
    tiles: [Parts; 3],
    block_floats: usize,
}

impl Separable {
    /// `None` if the blocks would be too large.
    pub fn new(windows: &Windows, planes: usize, isa: Isa, goal: Goal) -> Option<Self> {
        let forwards = windows.axes.each_ref().map(Line::forwards);
        let backwards = windows.axes.each_ref().map(Line::backwards);
        let [vertical, horizontal] = if goal == Goal::Output { forwards } else { backwards };
        let shortest = |line: &Line| line.taps.div_ceil(line.stride).saturating_mul(MIN_WINDOWS_IN_TILE);
        let widest = (TILE_FLOATS / vertical.results).max(MIN_TILE_COLUMNS).max(shortest(&horizontal));
        let columns = Parts::at_most(horizontal.results, PANEL, widest);
        let rows =
            Parts::at_most(vertical.results, 1, (TILE_FLOATS / columns.longest()).max(shortest(&vertical)));
        let planes = Parts::at_most(planes, 1, TILE_FLOATS / (rows.longest() * columns.longest()));

        let side = |axis: usize, results: usize| match (goal, windows.kind) {
            (Goal::Output, _) => forwards[axis].positions(results),
            (_, Reduction::Average) => backwards[axis].positions(results),
            _ => forwards[axis].positions(backwards[axis].most_sources(results)).saturating_add(results),
        };
        let area = side(0, rows.longest()).saturating_mul(side(1, columns.longest()));
        let [tensor_rows, tensor_columns] = windows.axes.map(|axis| axis.input.max(axis.outputs));
        let is_dense = area / MAX_INFLATION / tensor_rows <= tensor_columns;
        let block_floats = area.saturating_mul(planes.longest());
        let tiles = [planes, rows, columns];
        (is_dense && block_floats <= MAX_BLOCK_FLOATS).then_some(Self {
            windows: *windows,
            isa,
            goal,
            forwards,
            backwards,
            tiles,
            block_floats,
        })
    }

    fn finds_winners(&self) -> bool {
        self.goal == Goal::InputGradient && self.windows.kind == Reduction::Max
    }

    fn block_len(&self) -> usize {
        (self.block_floats + SLACK).next_multiple_of(PANEL)
    }

    /// For tensors of at most this many floats.
    pub fn need(&self, context: &Context, floats: usize) -> Need {
        Need::slots::<f32>(
            self.block_len() * if self.finds_winners() { 4 } else { 2 },
            context.workers_for(2.0 * floats as f64),
        )
    }

    /// Writes the goal's tensor. An operand that it does not need may be empty.
    pub fn run(
        &self,
        context: &Context,
        [input, grad_output]: [Src; 2],
        result: Dst,
        workspace: Dst,
    ) -> Result<(), Error> {
        let finds_winners = self.finds_winners();
        let block = self.block_len();
        let need @ Need { workers, .. } = self.need(context, result.len().max(input.len()));
        let scratch = Scratch::within(need, workspace)?;
        let grid = self.tiles.map(|parts| parts.count);
        let crew = context.crew(workers, Subnormals::Keep).with_scratch(&scratch);
        crew.run(grid.iter().product(), &|worker, task| {
            let position = unravel(task, grid);
            let tile = ORDER.map(|axis| self.tiles[axis].get(position[axis]));
            let mut slot = worker.slot;
            let blocks = [(); 2].map(|()| Numbered {
                values: slot.take(block),
                numbers: finds_winners.then(|| slot.take(block)),
            });
            match self.goal {
                Goal::Output => self.output(&tile, input, result, blocks),
                _ if finds_winners => self.gradient_of_maxima(&tile, input, grad_output, result, blocks),
                _ => self.gradient_of_averages(&tile, grad_output, result, blocks),
            }
        });
        Ok(())
    }

    /// A tile of a whole tensor that `lines` read.
    fn view<'a, const W: bool>(
        lines: &[Line; 2],
        tile: &Tile,
        tensor: Span<'a, f32, W>,
    ) -> View<Span<'a, f32, W>, 3> {
        let strides = dense_strides([1, lines[0].sources, lines[1].sources], ORDER);
        let offset = offset_of(&tile.each_ref().map(|range| range.start), &strides);
        View { data: tensor.skip(offset.min(tensor.len())), strides }
    }

    fn sources_of(lines: &[Line; 2], [planes, rows, columns]: &Tile) -> Tile {
        [planes.clone(), lines[0].sources_of(rows), lines[1].sources_of(columns)]
    }

    /// Reduces the sources of a tile, which may lie in the second block. So do the results.
    fn reduce<'a>(
        &self,
        lines: &[Line; 2],
        tile: &Tile,
        mut values: Values<'a>,
        [block, results]: [Numbered<Dst<'a>>; 2],
    ) -> Values<'a> {
        let kind = self.windows.kind;
        let sources = Self::sources_of(lines, tile);
        let mut sides = sides_of(&sources);
        // Along the rows first, because the first maximum of a window is the first in its row.
        for axis in [2, 1] {
            let line = &lines[axis - 1];
            let mut padded = sides;
            padded[axis] = line.positions(tile[axis].len());
            if !line.changes_nothing() && !padded.contains(&0) {
                let mut strides = dense_strides(padded, ORDER);
                let step = strides[axis];
                let floats = padded.iter().product();
                if sides[axis] < padded[axis] {
                    block.values.part(0, floats).fill(if kind == Reduction::Max {
                        f32::NEG_INFINITY
                    } else {
                        0.0
                    });
                }
                if !sides.contains(&0) {
                    let first =
                        (sources[axis].start * line.spread) as isize - line.first_position(&tile[axis]);
                    let to = block.skip(first as usize * step);
                    strides[axis] = step.saturating_mul(line.spread);
                    for (from, to) in [(values.data.values, to.values)]
                        .into_iter()
                        .chain(values.data.numbers.zip(to.numbers))
                    {
                        let from = View { data: from, strides: values.strides };
                        rearrange(self.isa, sides, &from, &View { data: to, strides }, Mode::Overwrite);
                    }
                }
                reduce_runs(self.isa, &Runs { kind, block, floats, step, results }, line.taps);
                strides[axis] = step.saturating_mul(line.stride);
                values = Values::of(results, strides);
            }
            sides[axis] = tile[axis].len();
        }
        values
    }

    /// `spare` has room for a row.
    fn divide(&self, [planes, rows, columns]: &Tile, outputs: &View<Dst, 3>, spare: Dst) {
        let [vertical, horizontal] = &self.windows.axes;
        columns.clone().enumerate().for_each(|(index, x)| spare.set(index, horizontal.divisor(x)));
        let axes = [(planes.len(), outputs.strides[0]), (rows.len(), outputs.strides[1])];
        divide_by_areas(
            self.isa,
            (vertical, rows.start),
            spare.src().part(0, columns.len()),
            axes,
            outputs.data,
        );
    }

    fn output(&self, tile: &Tile, input: Src, output: Dst, blocks: [Numbered<Dst>; 2]) {
        let inputs = Self::view(&self.forwards, &Self::sources_of(&self.forwards, tile), input);
        let results = self.reduce(&self.forwards, tile, Values::plain(inputs), blocks);
        let outputs = Self::view(&self.backwards, tile, output);
        rearrange(self.isa, sides_of(tile), &results.view(), &outputs, Mode::Overwrite);
        if self.windows.kind == Reduction::Average {
            self.divide(tile, &outputs, blocks[0].values);
        }
    }

    fn gradient_of_averages(
        &self,
        tile: &Tile,
        grad_output: Src,
        grad_input: Dst,
        blocks: [Numbered<Dst>; 2],
    ) {
        let outputs = Self::sources_of(&self.backwards, tile);
        let shares = View { data: blocks[1].values, strides: dense_strides(sides_of(&outputs), ORDER) };
        let grads = Self::view(&self.backwards, &outputs, grad_output);
        rearrange(self.isa, sides_of(&outputs), &grads, &shares, Mode::Overwrite);
        self.divide(&outputs, &shares, blocks[0].values);
        let sums = self.reduce(&self.backwards, tile, Values::plain(shares.src()), blocks);
        let to = Self::view(&self.forwards, tile, grad_input);
        rearrange(self.isa, sides_of(tile), &sums.view(), &to, Mode::Overwrite);
    }

    fn gradient_of_maxima(
        &self,
        tile: &Tile,
        input: Src,
        grad_output: Src,
        grad_input: Dst,
        blocks: [Numbered<Dst>; 2],
    ) {
        let outputs = Self::sources_of(&self.backwards, tile);
        let to = Self::view(&self.forwards, tile, grad_input);
        if sides_of(&outputs).contains(&0) {
            return clear(sides_of(tile), &to);
        }
        // The inputs that are numbered: the tile's own, and all under the windows that meet it.
        let inputs = Self::sources_of(&self.forwards, &outputs);
        let region =
            ORDER.map(|axis| inputs[axis].start.min(tile[axis].start)..inputs[axis].end.max(tile[axis].end));
        let strides = dense_strides(sides_of(&region), ORDER);
        let number_of =
            |at: [usize; 3]| offset_of(&ORDER.map(|axis| at[axis] - region[axis].start), &strides);
        let corner = |tile: &Tile| number_of(tile.each_ref().map(|range| range.start));
        let floats = sides_of(&region).iter().product();
        let copies = View { data: blocks[1].values, strides };
        rearrange(
            self.isa,
            sides_of(&region),
            &Self::view(&self.forwards, &region, input),
            &copies,
            Mode::Overwrite,
        );
        let numbers = blocks[1].numbers.expect("these blocks are numbered").part(0, floats);
        (0..floats as i32).for_each(|number| numbers.set(number as usize, number as f32));
        let best = self.reduce(
            &self.forwards,
            &outputs,
            Values::of(blocks[1].skip(corner(&inputs)), strides),
            blocks,
        );

        let sums = blocks[0].values.part(0, floats);
        sums.fill(0.0);
        let grads = Self::view(&self.backwards, &outputs, grad_output);
        let [vertical, horizontal] = &self.windows.axes;
        let winners = best.data.numbers.expect("these blocks are numbered");
        for (plane, row) in
            (0..outputs[0].len()).flat_map(|plane| (0..outputs[1].len()).map(move |row| (plane, row)))
        {
            let line = [(outputs[2].len(), best.strides[2])];
            let [values, winners] = [best.data.values, winners]
                .map(|data| data.skip(offset_of(&[plane, row], &best.strides)).rows(line, 1));
            let grads = grads.data.part(offset_of(&[plane, row], &grads.strides), outputs[2].len());
            for column in 0..outputs[2].len() {
                let mut winner = winners.at([column]).get(0) as i32 as usize;
                // Padding ties with −∞, so there the winner may be no input.
                if values.at([column]).get(0) == f32::NEG_INFINITY {
                    let y = vertical.inputs(outputs[1].start + row);
                    let x = horizontal.inputs(outputs[2].start + column);
                    winner = number_of([outputs[0].start + plane, y.start, x.start]);
                }
                sums.set(winner, sums.get(winner) + grads.get(column));
            }
        }
        let own = View { data: sums.src().skip(corner(tile)), strides };
        rearrange(self.isa, sides_of(tile), &own, &to, Mode::Overwrite);
    }
}
