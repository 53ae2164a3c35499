//! Joins elementwise operators into chains, so that what lies between them never reaches memory.

use super::Uses;
use crate::graph::operators::Elementwise;
use crate::graph::{Graph, Result, Value};
use crate::layers::elementwise::{Formula, Instruction, MAX_INSTRUCTIONS, MAX_OPERANDS};

/// A chain in the making.
#[derive(Default)]
struct Joined {
    instructions: Vec<Instruction>,
    /// Each only once.
    operands: Vec<Value>,
}

impl Joined {
    /// The instructions load from `operands`.
    fn append(&mut self, instructions: &[Instruction], operands: &[Value]) {
        for &instruction in instructions {
            let own = match instruction {
                Instruction::Load(number) => Instruction::Load(self.number_of(operands[number])),
                Instruction::Compute(_) => instruction,
            };
            self.instructions.push(own);
        }
    }

    fn number_of(&mut self, operand: Value) -> usize {
        self.operands.iter().position(|&known| known == operand).unwrap_or_else(|| {
            self.operands.push(operand);
            self.operands.len() - 1
        })
    }

    /// Whether a chain with this many operands fits in, with `later` instructions still to come.
    fn has_room(&self, earlier: &Elementwise, operands: usize, later: usize) -> bool {
        self.instructions.len() + earlier.0.instructions.len() + later <= MAX_INSTRUCTIONS
            && self.operands.len() + operands + later <= MAX_OPERANDS
    }
}

/// Doing it again for each user costs less than writing its floats and reading them back.
fn is_widening(graph: &Graph, value: Value) -> bool {
    matches!(graph.operator(value).and_then(Elementwise::only_formula), Some(Formula::Dequantise(_)))
}

pub fn fuse(graph: &mut Graph, value: Value, uses: &Uses) -> Result<Option<Value>> {
    let Some(Elementwise(recipe)) = graph.operator(value) else { return Ok(None) };
    let operands = &graph.node(value).inputs;
    // A smaller operand would be computed again for each repeat, and a steady one in each run.
    let may_join = |operand: Value| {
        (uses.is_private(operand) || is_widening(graph, operand))
            && graph.shape(operand) == graph.shape(value)
            && graph.origin(operand).is_steady() == graph.origin(value).is_steady()
    };
    let mut joined = Joined::default();
    for (index, &instruction) in recipe.instructions.iter().enumerate() {
        if let Instruction::Load(number) = instruction
            && let Some(earlier) =
                graph.operator::<Elementwise>(operands[number]).filter(|_| may_join(operands[number]))
            && let earlier_operands = &graph.node(operands[number]).inputs
            && joined.has_room(earlier, earlier_operands.len(), recipe.instructions.len() - index)
        {
            joined.append(&earlier.0.instructions, earlier_operands);
        } else {
            joined.append(&[instruction], operands);
        }
    }
    graph
        .add(
            Elementwise::new(joined.instructions),
            &joined.operands,
            graph.element(value),
            graph.shape(value),
        )
        .map(Some)
}
