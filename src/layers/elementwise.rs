//! A chain of elementwise operations in one pass over memory. It is interpreted for blocks that stay in the level-1
//! cache, so no combination needs code of its own.

use super::nest::{Axes, Block, MAX_TENSORS, Nest};
use super::shape::require_lens;
use crate::error::Error;
pub use crate::kernels::elementwise::Operation;
use crate::kernels::loops::View;
use crate::kernels::moves::move_block;
pub use crate::kernels::typed::Formula;
use crate::runtime::blocks::L1_FLOATS;
use crate::runtime::{Context, Need, Scratch, Subnormals};
use crate::simd::{Dst, Isa, LINE_BYTES, LINE_FLOATS, Src};
use std::fmt;
use std::sync::{Arc, OnceLock};

pub const MAX_OPERANDS: usize = MAX_TENSORS - 1;
pub const MAX_INSTRUCTIONS: usize = 32;

const BLOCK_ELEMENTS: usize = L1_FLOATS / 4;
const LONE_BLOCK_ELEMENTS: usize = 8 * BLOCK_ELEMENTS;
/// The nest's first tensor. The operands follow it.
const RESULT: usize = 0;

/// For a stack machine.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Instruction {
    /// Pushes the operand with this number.
    Load(usize),
    /// Replaces the formula's operands by its result.
    Compute(Formula),
}

/// Instructions that end in a formula, and what they need.
#[derive(Debug, Hash)]
pub struct Recipe {
    pub instructions: Vec<Instruction>,
    /// The bytes of an element of the result, and then of each operand.
    sizes: [usize; MAX_TENSORS],
    /// The same for the widest value on the stack.
    widest: usize,
    stack_depth: usize,
}

impl Recipe {
    pub fn new(instructions: Vec<Instruction>) -> Self {
        let mut recipe = Self { instructions, sizes: [0; _], widest: 0, stack_depth: 0 };
        let mut stack: Vec<Option<usize>> = Vec::new();
        for &instruction in &recipe.instructions {
            match instruction {
                Instruction::Load(number) => stack.push(Some(number)),
                Instruction::Compute(formula) => {
                    for (index, operand) in stack.drain(stack.len() - formula.arity()..).enumerate() {
                        operand
                            .inspect(|number| recipe.sizes[1 + number] = formula.operand_type(index).size());
                    }
                    recipe.sizes[RESULT] = formula.result_type().size();
                    recipe.widest = recipe.sizes.into_iter().fold(recipe.widest, usize::max);
                    stack.push(None);
                }
            }
            recipe.stack_depth = recipe.stack_depth.max(stack.len());
        }
        recipe
    }

    pub fn formulas(&self) -> impl Iterator<Item = Formula> {
        self.instructions
            .iter()
            .filter_map(|each| if let Instruction::Compute(formula) = each { Some(*formula) } else { None })
    }
}

/// As in `[Add, Tanh, int32]`, where a type stands for a cast.
impl fmt::Display for Recipe {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let name = |formula| match formula {
            Formula::Apply(operation, _) => format!("{operation:?}"),
            Formula::Cast { to, .. } => to.to_string(),
            Formula::Quantise(_) => "Quantise".into(),
            Formula::Dequantise(_) => "Dequantise".into(),
            Formula::BetweenBytes(between) => format!("{:?} of bytes", between.operation),
        };
        write!(formatter, "[{}]", self.formulas().map(name).collect::<Vec<_>>().join(", "))
    }
}

/// A recipe for tensors with given strides. A block is some columns of the first loop and some rows of the second.
pub struct Chain {
    recipe: Arc<Recipe>,
    nest: Nest,
    /// The bytes of a register, which holds one block.
    pitch: usize,
}

/// Which block of an operand its register holds already.
type Gathered = Option<(usize, [usize; 2])>;

impl Chain {
    /// The strides are the result's, and then each operand's. No side is zero.
    pub fn new<'a>(recipe: Arc<Recipe>, shape: &[usize], strides: impl Iterator<Item = &'a Axes>) -> Self {
        let mut nest = Nest::new(shape, strides);
        let is_one_line = nest.sides[1] == 1 && nest.strides.iter().all(|own| own[0] == 1);
        if is_one_line && recipe.formulas().count() == 1 {
            // It goes from its operands straight to its result, so it needs no register.
            nest.cut(0, 2 * LINE_FLOATS, LONE_BLOCK_ELEMENTS);
            return Self { pitch: 0, recipe, nest };
        }
        // An operand that runs the other way gets the rows along its own innermost loop.
        let crossing = nest.strides.iter().find(|own| own[0] > 1);
        let across = crossing.and_then(|own| own.iter().position(|&stride| stride == 1));
        // Narrow elements leave room for more.
        let block = BLOCK_ELEMENTS * (size_of::<f32>() / recipe.widest).max(1);
        let most_columns = match across {
            Some(axis) => {
                nest.exchange(1, axis);
                block / nest.sides[1].min(LINE_FLOATS)
            }
            None if nest.sides[0] <= 2 * block => 2 * block,
            None => block,
        };
        let columns = nest.cut(0, 2 * LINE_FLOATS, most_columns);
        let rows = nest.cut(1, 1, block / columns);
        Self { pitch: (columns * rows * recipe.widest).next_multiple_of(LINE_BYTES), recipe, nest }
    }

    /// There is one register for each tensor, one for each place on the stack, and a spare one.
    pub fn need(&self, context: &Context) -> Need {
        let cycles = self.nest.volume() as f64 * (2 + self.recipe.instructions.len()) as f64 / 8.0;
        let registers = self.nest.strides.len() + self.recipe.stack_depth + 1;
        Need::slots::<u8>(registers * self.pitch, context.workers_for(cycles))
    }

    /// An operand may be the result itself, if it has the same strides and size of element.
    pub fn run(
        &self,
        context: &Context,
        operands: &[Src<u8>],
        result: Dst<u8>,
        workspace: Dst,
    ) -> Result<(), Error> {
        let need = self.need(context);
        let scratch = Scratch::within(need, workspace)?;
        let failure = OnceLock::new();
        let crew = context.crew(need.workers, Subnormals::Keep).with_scratch(&scratch);
        crew.run_ranges(self.nest.block_count(), 1, &|worker, numbers| {
            let registers = worker.slot.cast();
            let mut gathered = [None; MAX_OPERANDS];
            let mut lines = [result.src(); MAX_OPERANDS];
            for block in numbers.map(|number| self.nest.block(number)) {
                for (number, &operand) in operands.iter().enumerate() {
                    lines[number] = self.line_of(
                        context.isa,
                        &block,
                        1 + number,
                        operand,
                        registers,
                        &mut gathered[number],
                    );
                }
                if let Err(error) = self.compute(context.isa, &block, &lines, result, registers) {
                    failure.get_or_init(|| error);
                }
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    fn view<Data>(&self, tensor: usize, data: Data) -> View<Data, 2> {
        View { data, strides: [self.nest.strides[tensor][0], self.nest.strides[tensor][1]] }
    }

    fn is_dense(&self, block: &Block, tensor: usize) -> bool {
        let [columns, rows, ..] = block.sides;
        let strides = &self.nest.strides[tensor];
        (columns == 1 || strides[0] == 1) && (rows == 1 || strides[1] == columns)
    }

    /// A block of an operand as one line: where it lies, or else in its register.
    fn line_of<'a>(
        &self,
        isa: Isa,
        block: &Block,
        tensor: usize,
        operand: Src<'a, u8>,
        registers: Dst<'a, u8>,
        gathered: &mut Gathered,
    ) -> Src<'a, u8> {
        let size = self.recipe.sizes[tensor];
        let from = operand.skip(block.starts[tensor] * size);
        if self.is_dense(block, tensor) {
            return from;
        }
        let [columns, rows, ..] = block.sides;
        let register = registers.part(tensor * self.pitch, self.pitch);
        let wanted = Some((block.starts[tensor], [columns, rows]));
        if std::mem::replace(gathered, wanted) != wanted {
            move_block(
                isa,
                size,
                [columns, rows],
                &self.view(tensor, from),
                &View { data: register, strides: [1, columns] },
            );
        }
        register.src()
    }

    fn compute(
        &self,
        isa: Isa,
        block: &Block,
        lines: &[Src<u8>],
        result: Dst<u8>,
        registers: Dst<u8>,
    ) -> Result<(), Error> {
        let Recipe { instructions, sizes, stack_depth, .. } = &*self.recipe;
        let [columns, rows, ..] = block.sides;
        let register = |number: usize| registers.skip(number * self.pitch);
        let result = result.skip(block.starts[RESULT] * sizes[RESULT]);
        let last_target = if self.is_dense(block, RESULT) { result } else { register(RESULT) };
        let spare = register(self.nest.strides.len() + stack_depth);
        let mut stack = [result.src(); MAX_INSTRUCTIONS + 2];
        let mut depth = 0;
        for (index, instruction) in instructions.iter().enumerate() {
            match *instruction {
                Instruction::Load(number) => stack[depth] = lines[number],
                Instruction::Compute(formula) => {
                    depth -= formula.arity();
                    let is_last = index + 1 == instructions.len();
                    let own = if is_last { last_target } else { register(self.nest.strides.len() + depth) };
                    let size = formula.result_type().size();
                    // Wider elements would overwrite those that are still to be read.
                    if stack[depth].starts_at(own) && size > formula.operand_type(0).size() {
                        spare.copy_from(stack[depth]);
                        stack[depth] = spare.src();
                    }
                    let to = own.part(0, columns * rows * size);
                    formula.apply(isa, [stack[depth], stack[depth + 1], stack[depth + 2]], to)?;
                    stack[depth] = to.src();
                }
            }
            depth += 1;
        }
        if !self.is_dense(block, RESULT) {
            let from = View { data: stack[0], strides: [1, columns] };
            move_block(isa, sizes[RESULT], [columns, rows], &from, &self.view(RESULT, result));
        }
        Ok(())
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
    let crew = context.crew(context.workers_for(input.len() as f64), Subnormals::Keep);
    crew.run_ranges(input.len(), LINE_FLOATS, &|_, range| {
        let operands = [grad_output, input].map(|operand| Src::new(&operand[range.clone()]));
        Operation::SiluGradient.apply_to_floats(context.isa, operands, result.part(range.start, range.len()));
    });
    Ok(())
}
