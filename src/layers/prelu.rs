//! PReLU and its gradients, for any broadcast of the slope.
//!
//! Neighbouring axes of one kind are merged, and the tensor is cut into blocks along its last axes. A
//! block's slopes are spelled out in a table, which serves every block that shares them.

use super::shape::{require_lens, tensor_len};
use super::source::Source;
use super::split::{Parts, chunks};
use crate::error::{Error, require};
use crate::kernels::prelu::{BLOCK, Block, Convert, Staging, add_runs, prelu, repeat_each};
use crate::kernels::relu::prelu_run;
use crate::kernels::sum::sum_rows;
use crate::runtime::{Context, Need, Scratch, Subnormals};
use crate::simd::{Dst, Isa, PANEL, Src};

const MAX_RANK: usize = 8;

pub fn check_rank(rank: usize) -> Result<(), Error> {
    require((1..=MAX_RANK).contains(&rank), Error::Argument("the rank is not 1 to 8"))
}

/// Blocks that are summed in f32 before their total moves on to f64.
const BLOCKS_PER_FLUSH: usize = 16;

/// The types that [`Prelu`] works on: `f32`, [`half::f16`], [`half::bf16`], `i32`, `i8` and `u8`.
///
/// A product is taken in `f32`, or in `f64` for `i32`, and rounded to nearest even. Integers saturate, and
/// NaN becomes 0 in them.
pub trait Element: Convert {}
impl<T: Convert> Element for T {}

#[derive(Clone, Copy, Debug)]
struct Axis {
    len: usize,
    /// One slope serves the whole axis.
    shared: bool,
}

fn elements(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| axis.len).product()
}

fn slopes(axes: &[Axis]) -> usize {
    axes.iter().filter(|axis| !axis.shared).map(|axis| axis.len).product()
}

/// A checked PReLU layer: `y = x > 0 ? x : x · slope`.
#[derive(Clone, Copy, Debug)]
pub struct Prelu {
    axes: [Axis; MAX_RANK],
    rank: usize,
    /// The axis that is cut into pieces. A block is one piece with all later axes.
    cut: usize,
    pieces: Parts,
}

#[derive(Clone, Copy)]
struct Operands<'a, T> {
    input: Src<'a, T>,
    grads: Option<Src<'a, T>>,
    slope: Src<'a>,
    result: Option<Dst<'a, T>>,
    grad_slope: Option<Dst<'a>>,
}

#[repr(align(64))]
struct Tables {
    slopes: [f32; BLOCK + PANEL],
    sums: [f32; BLOCK + PANEL],
    totals: [f64; BLOCK],
}

impl Prelu {
    /// The rank is 1 to 8, and each side of `slope_shape` is 1 or that of `shape`.
    pub fn new(shape: &[usize], slope_shape: &[usize]) -> Result<Self, Error> {
        check_rank(shape.len())?;
        require(shape.len() == slope_shape.len(), Error::Argument("the shapes differ in rank"))?;
        require(!shape.contains(&0), Error::InputSize)?;
        let broadcasts =
            shape.iter().zip(slope_shape).all(|(side, slope_side)| [1, *side].contains(slope_side));
        require(broadcasts, Error::Argument("a side of the slope is neither 1 nor the input's"))?;
        tensor_len::<u8>(shape)?;
        tensor_len::<f32>(slope_shape)?;
        let (mut axes, mut rank) = ([Axis { len: 1, shared: true }; MAX_RANK], 0);
        for (&len, shared) in
            shape.iter().zip(slope_shape.iter().map(|&side| side == 1)).filter(|(len, _)| **len > 1)
        {
            rank += usize::from(rank == 0 || axes[rank - 1].shared != shared);
            axes[rank - 1] = Axis { len: axes[rank - 1].len * len, shared };
        }
        let rank = rank.max(1);
        let cut = (0..rank).take_while(|&axis| elements(&axes[axis + 1..rank]) > BLOCK).count();
        let inner = elements(&axes[cut + 1..rank]);
        let pieces = Parts::at_most(axes[cut].len, if inner == 1 { PANEL } else { 1 }, BLOCK / inner);
        Ok(Self { axes, rank, cut, pieces })
    }

    /// Elements in the input and in the slope.
    pub(crate) fn lens(&self) -> [usize; 2] {
        [elements(&self.axes[..self.rank]), slopes(&self.axes[..self.rank])]
    }

    /// Computes the output.
    pub fn output<'a, T: Element + 'a>(
        &self,
        context: &Context,
        input: impl Into<Source<'a, T>>,
        slope: &[f32],
        output: &mut [T],
    ) -> Result<(), Error> {
        let (result, last) = (Dst::new(output), self.axes[self.rank - 1]);
        let input = input.into().resolve(result);
        if last.shared
            && last.len >= BLOCK / 2
            && let (Some(input), Some(result)) = (T::as_float_input(input), T::as_floats(result))
        {
            return self.output_in_runs(context, input, slope, result);
        }
        self.run(
            context,
            Operands { input, grads: None, slope: Src::new(slope), result: Some(result), grad_slope: None },
        )
    }

    /// Long runs of floats with one slope each need no table, and are taken as they lie in memory.
    fn output_in_runs(&self, context: &Context, input: Src, slope: &[f32], output: Dst) -> Result<(), Error> {
        require_lens(
            [input.len(), slope.len(), output.len()],
            [self.lens()[0], self.lens()[1], self.lens()[0]],
        )?;
        let (run, outer) = (self.axes[self.rank - 1].len, &self.axes[..self.rank - 1]);
        context.crew(context.workers_for(input.len() as f64 / 3.0), Subnormals::Keep).run_ranges(
            input.len(),
            PANEL,
            &|_, range| {
                for index in range.start / run..range.end.div_ceil(run) {
                    let (start, end) = (range.start.max(index * run), range.end.min((index + 1) * run));
                    let (owner, ..) =
                        outer.iter().rev().fold((0, 1, index), |(owner, stride, rest), axis| {
                            match axis.shared {
                                true => (owner, stride, rest / axis.len),
                                false => {
                                    (owner + rest % axis.len * stride, stride * axis.len, rest / axis.len)
                                }
                            }
                        });
                    prelu_run(
                        context.isa,
                        input.part(start, end - start),
                        output.part(start, end - start),
                        slope[owner],
                    );
                }
            },
        );
        Ok(())
    }

    /// Computes either gradient or both in one pass. That of the slope is `Σ min(x, 0) · grad_output` over
    /// the axes that it is broadcast along.
    pub fn gradient<'a, T: Element + 'a>(
        &self,
        context: &Context,
        grad_output: impl Into<Source<'a, T>>,
        input: impl Into<Source<'a, T>>,
        slope: &[f32],
        grad_input: Option<&mut [T]>,
        grad_slope: Option<&mut [f32]>,
    ) -> Result<(), Error> {
        let result = grad_input.map(Dst::new);
        let in_place = result.unwrap_or(Dst::new(&mut []));
        let (input, grads) = (input.into().resolve(in_place), Some(grad_output.into().resolve(in_place)));
        self.run(
            context,
            Operands { input, grads, slope: Src::new(slope), result, grad_slope: grad_slope.map(Dst::new) },
        )
    }

    /// The axes that number the blocks, as how many steps each has.
    fn steps(&self, shared: bool) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        let steps = move |axis: usize| if axis == self.cut { self.pieces.count } else { self.axes[axis].len };

        (0..=self.cut)
            .filter(move |&axis| self.axes[axis].shared == shared)
            .map(move |axis| (axis, steps(axis)))
    }

    fn run<T: Convert>(&self, context: &Context, operands: Operands<T>) -> Result<(), Error> {
        let ([len, slope_len], Operands { input, grads, slope, result, grad_slope }) =
            (self.lens(), operands);
        require_lens([input.len(), grads.map_or(len, Src::len), result.map_or(len, Dst::len)], [len; 3])?;
        require_lens([slope.len(), grad_slope.map_or(slope_len, Dst::len)], [slope_len; 2])?;
        // An owner is a set of slopes, and its repeats are the blocks that use it. With few owners the
        // repeats are cut into segments, whose number depends on the shape alone.
        let [owners, repeats] =
            [false, true].map(|shared| self.steps(shared).map(|(_, steps)| steps).product::<usize>());
        let segments = Parts::new(repeats, 1, (repeats / BLOCKS_PER_FLUSH).min(64 / owners));
        let partial_len =
            if grad_slope.is_some() && segments.count > 1 { segments.count * slope_len } else { 0 };
        let scratch = Scratch::new(Need { shared: partial_len, slot: 0, workers: 0 }, None)?;
        let partials = scratch.shared();
        let crew = context.crew(context.workers_for(len as f64 / 3.0), Subnormals::Keep);
        crew.run_ranges(segments.count * owners, 1, &|_, tasks| {
            let (mut tables, mut staging) =
                (Tables { slopes: [0.0; _], sums: [0.0; _], totals: [0.0; _] }, Staging::new());
            for (segment, owner) in tasks.map(|task| (task / owners, task % owners)) {
                let grad_slope =
                    if partial_len > 0 { Some(partials.skip(segment * slope_len)) } else { grad_slope };
                self.task(
                    context.isa,
                    Operands { grad_slope, ..operands },
                    owner,
                    segments.get(segment),
                    &mut tables,
                    &mut staging,
                );
            }
        });
        if let Some(grad_slope) = grad_slope.filter(|_| partial_len > 0) {
            crew.run(1, &|_, _| sum_rows(context.isa, partials.src(), segments.count, slope_len, grad_slope));
        }
        Ok(())
    }

    /// Where block number `index` of one kind starts among the elements and the slopes, and the length of
    /// its piece if that kind decides it.
    fn locate(&self, shared: bool, mut index: usize) -> (usize, usize, Option<usize>) {
        let (mut element, mut slope, mut piece_len) = (0, 0, None);
        for (axis, steps) in self.steps(shared).rev() {
            let mut position = index % steps;
            index /= steps;
            if axis == self.cut {
                (position, piece_len) =
                    (self.pieces.get(position).start, Some(self.pieces.get(position).len()));
            }
            let later = &self.axes[axis + 1..self.rank];
            element += position * elements(later);
            slope += position * slopes(later);
        }
        (element, slope, piece_len)
    }

    fn task<T: Convert>(
        &self,
        isa: Isa,
        operands: Operands<T>,
        owner: usize,
        repeats: std::ops::Range<usize>,
        tables: &mut Tables,
        staging: &mut Staging,
    ) {
        let ((first, first_slope, piece_len), mut axes) = (self.locate(false, owner), self.axes);
        axes[self.cut].len = piece_len.unwrap_or(self.pieces.longest());
        let axes = &axes[self.cut..self.rank];
        let (inner, totals) = (elements(&axes[1..]), &mut tables.totals[..slopes(axes)]);
        let (table, sums) = (Dst::new(&mut tables.slopes), Dst::new(&mut tables.sums));
        spell_out(isa, axes, operands.slope.skip(first_slope), table);
        totals.fill(0.0);
        let mut next = self.locate(true, repeats.start);

        for batch in chunks(repeats, BLOCKS_PER_FLUSH) {
            for repeat in batch {
                let (offset, _, piece_len) = std::mem::replace(&mut next, self.locate(true, repeat + 1));
                let (start, len) = (first + offset, piece_len.unwrap_or(axes[0].len) * inner);
                let block = Block {
                    input: operands.input.part(start, len),
                    grads: operands.grads.map(|grads| grads.part(start, len)),
                    slopes: table.src(),
                    result: operands.result.map(|result| result.part(start, len)),
                    slope_sums: operands.grad_slope.map(|_| sums),
                    ahead: if next.0 > offset { next.0 - offset } else { len },
                };
                prelu(isa, &block, staging);
            }
            if operands.grad_slope.is_some() {
                fold(isa, axes, sums, totals);
                sums.part(0, elements(axes)).fill(0.0);
            }
        }
        if let Some(grad_slope) = operands.grad_slope {
            totals
                .iter()
                .enumerate()
                .for_each(|(index, &total)| grad_slope.set(first_slope + index, total as f32));
        }
    }
}

/// Writes each element's slope, front to back.
fn spell_out(isa: Isa, axes: &[Axis], from: Src, table: Dst) {
    match *axes {
        [] => table.set(0, from.get(0)),
        [Axis { len, shared: true }] => repeat_each(isa, from.part(0, 1), len, table),
        [Axis { len, shared: false }] => table.copy_from(from.part(0, len)),
        [Axis { len, shared: false }, run] => repeat_each(isa, from.part(0, len), run.len, table),
        [Axis { len, shared: false }, ref rest @ ..] => {
            (0..len).for_each(|index| {
                spell_out(isa, rest, from.skip(index * slopes(rest)), table.skip(index * elements(rest)))
            });
        }
        [Axis { shared: true, .. }, ref rest @ ..] => {
            spell_out(isa, rest, from, table);
            let mut done = elements(rest);
            while done < elements(axes) {
                table.skip(done).copy_from(table.src().part(0, done.min(elements(axes) - done)));
                done *= 2;
            }
        }
    }
}

/// The transpose of [`spell_out`], added to `totals`. It destroys the table.
fn fold(isa: Isa, axes: &[Axis], table: Dst, totals: &mut [f64]) {
    match *axes {
        [] | [Axis { shared: false, .. }] => {
            let table = table.part(0, totals.len());
            totals.iter_mut().enumerate().for_each(|(index, total)| *total += f64::from(table.get(index)));
        }
        [run] | [Axis { shared: false, .. }, run] => add_runs(isa, table.src(), run.len, totals),
        [Axis { shared: false, .. }, ref rest @ ..] => {
            for (index, totals) in totals.chunks_mut(slopes(rest)).enumerate() {
                fold(isa, rest, table.skip(index * elements(rest)), totals);
            }
        }
        [Axis { len, shared: true }, ref rest @ ..] => {
            sum_rows(isa, table.src(), len, elements(rest), table.part(0, elements(rest)));
            fold(isa, rest, table, totals);
        }
    }
}
