//! A chain of elementwise operations in one pass over memory. It is interpreted for blocks that stay in the level-1
//! cache, so no combination needs code of its own.

use super::nest::Nest;
use super::shape::require_lens;
use super::split::Parts;
use crate::error::Error;
pub use crate::kernels::elementwise::Operation;
use crate::kernels::loops::View;
use crate::kernels::rearrange::{Mode, rearrange};
use crate::runtime::blocks::L1_FLOATS;
use crate::runtime::{Context, Need, Scratch, Subnormals};
use crate::simd::{Dst, Isa, LINE_FLOATS, Src};

pub const MAX_OPERANDS: usize = 12;
pub const MAX_INSTRUCTIONS: usize = 32;

const BLOCK_FLOATS: usize = L1_FLOATS / 4;

/// For a stack machine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Instruction {
    /// Pushes the operand with this number.
    Load(usize),
    Apply(Operation),
}

pub struct Chain {
    program: Vec<Instruction>,
    nest: Nest,
    /// A block is some columns of the first loop and some rows of the second.
    parts: Vec<Parts>,
    stack_depth: usize,
}

impl Chain {
    /// The strides are the result's, and then each operand's. No side is zero.
    pub fn new(program: Vec<Instruction>, shape: &[usize], strides: &[&[usize]]) -> Self {
        let mut nest = Nest::new(shape, strides);
        // An operand that runs the other way gets the rows along its own innermost loop.
        let across = nest
            .strides
            .iter()
            .find(|own| own[0] > 1)
            .and_then(|own| own.iter().position(|&stride| stride == 1));
        if let Some(axis) = across {
            nest.strides.iter_mut().chain([&mut nest.sides]).for_each(|list| list.swap(1, axis));
        }
        let widest =
            if across.is_some() { BLOCK_FLOATS / nest.sides[1].min(LINE_FLOATS) } else { BLOCK_FLOATS };
        let mut parts: Vec<Parts> = nest.sides.iter().map(|&side| Parts::new(side, 1, side)).collect();
        parts[0] = Parts::at_most(
            nest.sides[0],
            2 * LINE_FLOATS,
            if across.is_none() && nest.sides[0] <= 2 * widest { 2 * widest } else { widest },
        );
        parts[1] = Parts::at_most(nest.sides[1], 1, BLOCK_FLOATS / parts[0].longest());
        let depths = program.iter().scan(0, |depth, instruction| {
            *depth = *depth + 1
                - if let Instruction::Apply(operation) = instruction { operation.arity() } else { 0 };
            Some(*depth)
        });
        Self { stack_depth: depths.max().unwrap_or(0), program, nest, parts }
    }

    fn block_floats(&self) -> usize {
        (self.parts[0].longest() * self.parts[1].longest()).next_multiple_of(LINE_FLOATS)
    }

    pub fn need(&self, context: &Context) -> Need {
        let floats: usize = self.nest.sides.iter().product();
        let workers = context.workers_for(floats as f64 * (2 + self.program.len()) as f64 / 8.0);
        Need::slots::<f32>((self.stack_depth + self.nest.strides.len()) * self.block_floats(), workers)
    }

    /// An operand may be the result itself, if it has the same strides.
    pub fn run(&self, context: &Context, operands: &[Src], result: Dst, workspace: Dst) -> Result<(), Error> {
        let need = self.need(context);
        let scratch = Scratch::within(need, workspace)?;
        let blocks = self.parts.iter().map(|parts| parts.count).product();
        context.crew(need.workers, Subnormals::Keep).with_scratch(&scratch).run_ranges(
            blocks,
            1,
            &|worker, blocks| {
                let mut gathered = [None; MAX_OPERANDS];
                blocks.for_each(|block| {
                    self.run_block(context.isa, block, operands, result, worker.slot, &mut gathered)
                });
            },
        );
        Ok(())
    }

    /// `gathered` tells which floats of each operand its register holds already.
    fn run_block(
        &self,
        isa: Isa,
        block: usize,
        operands: &[Src],
        result: Dst,
        slot: Dst,
        gathered: &mut [Option<(usize, [usize; 2])>],
    ) {
        let (mut sides, mut starts) = ([1; 2], [0; 1 + MAX_OPERANDS]);
        Nest::locate(&self.parts, block, |axis, range| {
            starts
                .iter_mut()
                .zip(&self.nest.strides)
                .for_each(|(start, strides)| *start += range.start * strides[axis]);
            sides.get_mut(axis).into_iter().for_each(|side| *side = range.len());
        });
        let (len, dense, pitch) = (sides[0] * sides[1], [1, sides[0]], self.block_floats());
        let register = |number: usize| slot.part(number * pitch, len);
        let strides_of = |tensor: usize| [self.nest.strides[tensor][0], self.nest.strides[tensor][1]];
        let is_dense =
            |tensor: usize| (0..2).all(|axis| sides[axis] == 1 || strides_of(tensor)[axis] == dense[axis]);
        let mut lines = [result.src(); MAX_OPERANDS];
        for (number, operand) in operands.iter().enumerate() {
            let (from, own, place) = (
                operand.skip(starts[1 + number]),
                register(self.stack_depth + number),
                (starts[1 + number], sides),
            );
            lines[number] = if is_dense(1 + number) { from } else { own.src() };
            if !is_dense(1 + number) && gathered[number].replace(place) != Some(place) {
                move_block(
                    isa,
                    sides,
                    &View { data: from, strides: strides_of(1 + number) },
                    &View { data: own, strides: dense },
                );
            }
        }
        let (mut stack, mut depth) = ([result.src(); MAX_INSTRUCTIONS + 2], 0);
        for (index, instruction) in self.program.iter().enumerate() {
            match *instruction {
                Instruction::Load(number) => stack[depth] = lines[number],
                Instruction::Apply(operation) => {
                    depth -= operation.arity();
                    let is_final = index + 1 == self.program.len() && is_dense(0);
                    let to = if is_final { result.part(starts[0], len) } else { register(depth) };
                    operation.apply(isa, [stack[depth], stack[depth + 1], stack[depth + 2]], to);
                    stack[depth] = to.src();
                }
            }
            depth += 1;
        }
        if !is_dense(0) {
            move_block(
                isa,
                sides,
                &View { data: stack[0], strides: dense },
                &View { data: result.skip(starts[0]), strides: strides_of(0) },
            );
        }
    }
}

fn move_block(isa: Isa, [columns, rows]: [usize; 2], from: &View<Src, 2>, to: &View<Dst, 2>) {
    if [from.strides[0], to.strides[0]] == [0, 1] {
        (0..rows).for_each(|row| {
            to.data.part(row * to.strides[1], columns).fill(from.data.get(row * from.strides[1]))
        });
    } else {
        rearrange(isa, [columns, rows], from, to, Mode::Overwrite);
    }
}

/// Computes the gradient of SiLU's input from that of its output.
pub fn silu_gradient(
    context: &Context,
    grad_output: &[f32],
    input: &[f32],
    grad_input: &mut [f32],
) -> Result<(), Error> {
    require_lens([grad_output.len(), input.len()], [grad_input.len(); 2])?;
    let result = Dst::new(grad_input);
    context.crew(context.workers_for(input.len() as f64), Subnormals::Keep).run_ranges(
        input.len(),
        LINE_FLOATS,
        &|_, range| {
            let operands = [grad_output, input, input].map(|operand| Src::new(&operand[range.clone()]));
            Operation::SiluGradient.apply(context.isa, operands, result.part(range.start, range.len()));
        },
    );
    Ok(())
}
