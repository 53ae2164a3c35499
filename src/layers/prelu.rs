//! PReLU and its gradients, for any broadcast of the slope.
//!
//! Neighbouring axes of one kind are merged, and the tensor is cut into blocks along its last axes. A
//! block's slopes are spelled out in a table, which serves every block that shares them.

use super::shape::{require_lens, tensor_len};
use super::source::Source;
use super::split::{Parts, Region, regions};
use crate::error::{Error, require};
use crate::kernels::prelu::{
    BLOCK, Convert, PreluBlock, TERMS_IN_F32, Widened, add_runs, prelu, prelu_run, prelu_short_runs,
    repeat_each,
};
use crate::kernels::reduce::sum_rows;
use crate::runtime::{Context, Crew, Need, Scratch, Subnormals};
use crate::simd::{Dst, Isa, PANEL, Src};

const MAX_RANK: usize = 8;

pub fn check_rank(rank: usize) -> Result<(), Error> {
    require((1..=MAX_RANK).contains(&rank), Error::Argument("the rank is not 1 to 8"))
}

/// The longest piece of a run that needs no table.
const LONG_BLOCK: usize = 1 << 14;

/// Below this length, the output of a run of floats is faster with a table.
const SHORT_RUN: usize = 2 * PANEL;
/// From this length on, a run of floats is a block of its own.
const LONG_RUN: usize = BLOCK / 2;

/// Runs whose slopes' gradients are summed side by side.
const OWNERS: usize = 64;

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

impl<'a, T: Convert> Operands<'a, T> {
    fn as_floats(self) -> Option<Operands<'a, f32>> {
        let input = T::as_float_input(self.input)?;
        let grads = self.grads.and_then(T::as_float_input);
        let result = self.result.and_then(T::as_floats);
        Some(Operands { input, grads, slope: self.slope, result, grad_slope: self.grad_slope })
    }
}

#[repr(C, align(64))]
struct Tables {
    slopes: [f32; BLOCK + PANEL],
    sums: [f32; BLOCK + PANEL],
    totals: [f64; BLOCK],
    widened: Widened,
}

impl Tables {
    fn new() -> Self {
        Self { slopes: [0.0; _], sums: [0.0; _], totals: [0.0; _], widened: Widened::new() }
    }
}

/// One axis that blocks are numbered along, and the elements and slopes that one index of it spans.
#[derive(Clone, Copy, Default)]
struct Counter {
    steps: usize,
    elements: usize,
    slopes: usize,
}

struct Counters {
    axes: [Counter; MAX_RANK],
    rank: usize,
    /// If the innermost counts the pieces of the cut axis.
    pieces: Option<Parts>,
}

/// How far into the elements and the slopes some counters lead, and the piece's length if they decide it.
#[derive(Clone, Copy, Default)]
struct Place {
    element: usize,
    slope: usize,
    piece_len: Option<usize>,
}

impl Counters {
    fn count(&self) -> usize {
        self.axes[..self.rank].iter().map(|axis| axis.steps).product()
    }

    fn locate(&self, mut index: usize) -> Place {
        let mut place = Place::default();
        let mut pieces = self.pieces;
        for axis in &self.axes[..self.rank] {
            let mut position = index % axis.steps;
            if let Some(piece) = pieces.take().map(|pieces| pieces.get(position)) {
                (position, place.piece_len) = (piece.start, Some(piece.len()));
            }
            (place.element, place.slope, index) = (
                place.element + position * axis.elements,
                place.slope + position * axis.slopes,
                index / axis.steps,
            );
        }
        place
    }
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
        let mut axes = [Axis { len: 1, shared: true }; MAX_RANK];
        let mut rank = 0;
        for (&len, shared) in
            shape.iter().zip(slope_shape.iter().map(|&side| side == 1)).filter(|(len, _)| **len > 1)
        {
            rank += usize::from(rank == 0 || axes[rank - 1].shared != shared);
            axes[rank - 1] = Axis { len: axes[rank - 1].len * len, shared };
        }
        let rank = rank.max(1);
        let cut = (0..rank).take_while(|&axis| elements(&axes[axis + 1..rank]) > BLOCK).count();
        let inner = elements(&axes[cut + 1..rank]);
        // Blocks start on cache lines if they can.
        let aligned = PANEL >> inner.trailing_zeros().min(PANEL.ilog2());
        let pieces =
            Parts::at_most(axes[cut].len, if aligned * inner <= BLOCK { aligned } else { 1 }, BLOCK / inner);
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
        let result = Dst::new(output);
        let input = input.into().resolve(result);
        self.run(
            context,
            Operands { input, grads: None, slope: Src::new(slope), result: Some(result), grad_slope: None },
        )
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
        let input = input.into().resolve(in_place);
        let grads = Some(grad_output.into().resolve(in_place));
        self.run(
            context,
            Operands { input, grads, slope: Src::new(slope), result, grad_slope: grad_slope.map(Dst::new) },
        )
    }

    /// The axes that number the blocks of one kind, innermost first.
    fn counters(&self, shared: bool) -> Counters {
        let mut counters = Counters {
            axes: [Counter::default(); MAX_RANK],
            rank: 0,
            pieces: (self.axes[self.cut].shared == shared).then_some(self.pieces),
        };
        for axis in (0..=self.cut).rev().filter(|&axis| self.axes[axis].shared == shared) {
            let later = &self.axes[axis + 1..self.rank];
            let steps = if axis == self.cut { self.pieces.count } else { self.axes[axis].len };
            counters.axes[counters.rank] =
                Counter { steps, elements: elements(later), slopes: slopes(later) };
            counters.rank += 1;
        }
        counters
    }

    fn run<T: Convert>(&self, context: &Context, operands: Operands<T>) -> Result<(), Error> {
        let [len, slope_len] = self.lens();
        let Operands { input, grads, slope, result, grad_slope } = operands;
        require_lens([input.len(), grads.map_or(len, Src::len), result.map_or(len, Dst::len)], [len; 3])?;
        require_lens([slope.len(), grad_slope.map_or(slope_len, Dst::len)], [slope_len; 2])?;
        let crew = context.crew(context.workers_for(len as f64 / 3.0), Subnormals::Keep);
        let last = self.axes[self.rank - 1];
        let has_small_planes = last.shared && self.rank <= 3 && (SHORT_RUN..LONG_RUN).contains(&last.len);
        if has_small_planes
            && let Some(Operands { grads: None, result: Some(result), input, .. }) = operands.as_floats()
        {
            output_of_small_planes(context.isa, &crew, last.len, input, slope, result);
            return Ok(());
        }
        self.run_by_owners(context, &crew, operands)
    }

    fn run_by_owners<T: Convert>(
        &self,
        context: &Context,
        crew: &Crew,
        operands: Operands<T>,
    ) -> Result<(), Error> {
        let [len, slope_len] = self.lens();
        let grad_slope = operands.grad_slope;
        let last = self.axes[self.rank - 1];
        // Long runs of floats with one slope each need no table, so their blocks can be longer.
        let floats = operands.as_floats().filter(|_| last.shared && last.len >= LONG_RUN);
        let in_runs =
            Self { cut: self.rank - 1, pieces: Parts::at_most(last.len, PANEL, LONG_BLOCK), ..*self };
        let layer = if floats.is_some() { &in_runs } else { self };
        let [owner_counters, repeat_counters] = [false, true].map(|shared| layer.counters(shared));
        // An owner is a set of slopes, and its repeats are the blocks that use it. With few owners the
        // repeats are cut into segments, whose number depends on the shape alone.
        let owners = owner_counters.count();
        let repeats = repeat_counters.count();
        let segments = Parts::new(repeats, 1, (len / owners / LONG_BLOCK).min(64 / owners));
        let partial_len =
            if grad_slope.is_some() && segments.count > 1 { segments.count * slope_len } else { 0 };
        let scratch = Scratch::new(Need::default().sharing::<f32>(partial_len), None)?;
        let partials = scratch.shared();
        crew.run_ranges(segments.count * owners, 1, &|_, tasks| {
            let mut tables = None;
            // Some owners of one segment at a time.
            for Region { start: [segment, first], size: [_, count], .. } in
                regions(tasks, [segments.count, owners], [1, OWNERS])
            {
                let grad_slope =
                    if partial_len > 0 { Some(partials.skip(segment * slope_len)) } else { grad_slope };
                let owners = (first..first + count).map(|owner| owner_counters.locate(owner));
                let repeats = segments.get(segment).map(|repeat| repeat_counters.locate(repeat));
                match floats {
                    Some(floats) => {
                        runs_task(context.isa, Operands { grad_slope, ..floats }, owners, repeats)
                    }
                    None => owners.for_each(|owner| {
                        let tables = tables.get_or_insert_with(Tables::new);
                        self.task(
                            context.isa,
                            Operands { grad_slope, ..operands },
                            owner,
                            repeats.clone(),
                            tables,
                        );
                    }),
                }
            }
        });
        if let Some(grad_slope) = grad_slope.filter(|_| partial_len > 0) {
            crew.run(1, &|_, _| sum_rows(context.isa, partials.src(), segments.count, slope_len, grad_slope));
        }
        Ok(())
    }

    fn task<T: Convert>(
        &self,
        isa: Isa,
        operands: Operands<T>,
        owner: Place,
        repeats: impl Iterator<Item = Place>,
        tables: &mut Tables,
    ) {
        let mut axes = self.axes;
        let mut repeats = repeats.enumerate().peekable();
        axes[self.cut].len = owner.piece_len.unwrap_or(self.pieces.longest());
        let axes = &axes[self.cut..self.rank];
        let inner = elements(&axes[1..]);
        let totals = &mut tables.totals[..slopes(axes)];
        let table = Dst::new(&mut tables.slopes);
        let sums = Dst::new(&mut tables.sums);
        spell_out(isa, axes, operands.slope.skip(owner.slope), table);
        totals.fill(0.0);
        while let Some((index, repeat)) = repeats.next() {
            let start = owner.element + repeat.element;
            let len = repeat.piece_len.unwrap_or(axes[0].len) * inner;
            let block = PreluBlock {
                input: operands.input.part(start, len),
                grads: operands.grads.map(|grads| grads.part(start, len)),
                slopes: table.src(),
                result: operands.result.map(|result| result.part(start, len)),
                slope_sums: operands.grad_slope.map(|_| sums),
                ahead: repeats.peek().map_or(len, |(_, next)| next.element - repeat.element),
            };
            prelu(isa, &block, &mut tables.widened);
            if operands.grad_slope.is_some()
                && ((index + 1).is_multiple_of(TERMS_IN_F32) || repeats.peek().is_none())
            {
                fold(isa, axes, sums, totals);
                sums.part(0, elements(axes)).fill(0.0);
            }
        }
        if let Some(grad_slope) = operands.grad_slope {
            totals
                .iter()
                .enumerate()
                .for_each(|(index, &total)| grad_slope.set(owner.slope + index, total as f32));
        }
    }
}

/// With a slope for each channel. It goes in memory order, with no table.
fn output_of_small_planes(isa: Isa, crew: &Crew, plane_len: usize, input: Src, slopes: Src, result: Dst) {
    let planes = input.len() / plane_len;
    let channels = slopes.len();
    crew.run_ranges(planes, 1, &|_, own| {
        for Region { start: [image, first], size: [_, count], .. } in
            regions(own, [planes / channels, channels], [1, channels])
        {
            let start = (image * channels + first) * plane_len;
            let len = count * plane_len;
            prelu_short_runs(isa, input.part(start, len), slopes.part(first, count), result.part(start, len));
        }
    });
}

/// As [`Prelu::task`], for blocks that have one slope. The owners take turns, which is the order in memory.
fn runs_task(
    isa: Isa,
    operands: Operands<f32>,
    owners: impl Iterator<Item = Place> + Clone,
    repeats: impl Iterator<Item = Place>,
) {
    let Operands { input, grads, slope, result, grad_slope } = operands;
    let mut totals = [0.0; OWNERS];
    for repeat in repeats {
        for (owner, total) in owners.clone().zip(&mut totals) {
            let start = owner.element + repeat.element;
            let len = repeat.piece_len.unwrap_or(0);
            let grads = grads.map(|grads| grads.part(start, len));
            let result = result.map(|result| result.part(start, len));
            *total += prelu_run(isa, input.part(start, len), grads, slope.get(owner.slope), result);
        }
    }
    if let Some(grad_slope) = grad_slope {
        owners.zip(totals).for_each(|(owner, total)| grad_slope.set(owner.slope, total as f32));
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
