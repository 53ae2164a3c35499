//! Joins elementwise operators into chains, so that what lies between them never reaches memory.

use crate::graph::operators::Operator;
use crate::graph::{Graph, Result, Value};
use crate::layers::elementwise::{Instruction, MAX_INSTRUCTIONS, MAX_OPERANDS};

impl Graph {
    pub(super) fn fuse_chain(&mut self, value: Value, users: &[usize]) -> Result<Option<Value>> {
        let node = &self.nodes[value];
        let Operator::Elementwise(own) = &node.operator else { return Ok(None) };
        let (mut program, mut inputs) = (Vec::new(), Vec::new());
        for (index, &instruction) in own.iter().enumerate() {
            let Instruction::Load(number) = instruction else {
                program.push(instruction);
                continue;
            };
            let (operand, left) = (node.inputs[number], own.len() - index);
            let earlier = &self.nodes[operand];
            // A smaller operand would be computed again for each repeat, and a steadier one in each run.
            let is_private =
                users[operand] == 1 && earlier.shape == node.shape && earlier.settled == node.settled;
            let (part, sources) = match &earlier.operator {
                Operator::Elementwise(part)
                    if is_private
                        && program.len() + part.len() + left <= MAX_INSTRUCTIONS
                        && inputs.len() + earlier.inputs.len() + left <= MAX_OPERANDS =>
                {
                    (&part[..], &earlier.inputs)
                }
                _ => (&own[index..=index], &node.inputs),
            };
            program.extend(part.iter().map(|&instruction| {
                let Instruction::Load(number) = instruction else { return instruction };
                Instruction::Load(inputs.iter().position(|&input| input == sources[number]).unwrap_or_else(
                    || {
                        inputs.push(sources[number]);
                        inputs.len() - 1
                    },
                ))
            }));
        }
        (self.nodes[value].operator, self.nodes[value].inputs) = (Operator::Elementwise(program), inputs);
        Ok(None)
    }
}
