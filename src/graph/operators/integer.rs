//! Arithmetic on shapes and indices, and casts. These tensors are small, so it goes element by element.

use super::{Operator, View};
use crate::error::{Error, require};
use crate::graph::elements::{integer_at, set_integer};
use crate::graph::lowering::Lowering;
use crate::graph::tensor::{Tensor, row_major};
use crate::graph::{ElementType, Graph, Result, Value, ensure};
use crate::layers::elementwise::Operation;
use crate::runtime::Need;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IntegerOperation {
    /// A division rounds towards zero, and results wrap.
    Same(Operation),
    Cast,
    /// Refuses an index outside a side. With `counts_back`, negative ones count from its end.
    Index {
        side: i64,
        counts_back: bool,
    },
}

impl IntegerOperation {
    pub(super) fn knows(operation: Operation) -> bool {
        use Operation::*;
        matches!(
            operation,
            Abs | Add
                | Div
                | Equal
                | Greater
                | GreaterOrEqual
                | Max
                | Min
                | Mul
                | Pow
                | Remainder
                | Sub
                | Where
        )
    }

    fn of(self, [a, b, c]: [i64; 3]) -> std::result::Result<i64, Error> {
        let operation = match self {
            Self::Same(operation) => operation,
            Self::Cast => return Ok(a),
            Self::Index { side, counts_back } => {
                let index = if a < 0 && counts_back { a + side } else { a };
                return require((0..side).contains(&index), Error::Argument("an index is out of range"))
                    .map(|()| index);
            }
        };
        let divides = matches!(operation, Operation::Div | Operation::Remainder);
        require(!divides || b != 0, Error::Argument("an integer is divided by zero"))?;
        Ok(match operation {
            Operation::Abs => a.wrapping_abs(),
            Operation::Add => a.wrapping_add(b),
            Operation::Div => a.wrapping_div(b),
            Operation::Equal => (a == b).into(),
            Operation::Greater => (a > b).into(),
            Operation::GreaterOrEqual => (a >= b).into(),
            Operation::Max => a.max(b),
            Operation::Min => a.min(b),
            Operation::Mul => a.wrapping_mul(b),
            Operation::Pow => {
                u32::try_from(b).map_or_else(|_| (a as f64).powf(b as f64) as i64, |b| a.wrapping_pow(b))
            }
            Operation::Remainder => a.wrapping_rem(b),
            Operation::Sub => a.wrapping_sub(b),
            Operation::Where if a != 0 => b,
            Operation::Where => c,
            _ => unreachable!("the graph takes only those that it knows"),
        })
    }
}

impl Graph {
    /// A float loses its fraction.
    pub fn cast(&mut self, x: Value, element: ElementType) -> Result<Value> {
        match (self.element(x), element) {
            (old, new) if old == new => Ok(x),
            (_, ElementType::Bool) => self.not(x).and_then(|is_zero| self.not(is_zero)),
            // These have the same words.
            (ElementType::Bool, ElementType::F32) | (ElementType::I32, ElementType::I64) => {
                self.push(Operator::View(View::Reshape), &[x], &self.nodes[x].shape.clone(), element)
            }
            _ => self.broadcasting(Operator::Integer(IntegerOperation::Cast), &[x], element),
        }
    }

    /// Indices that are known to lie within a side. A run that meets another is refused.
    pub fn checked_indices(&mut self, indices: Value, side: usize, counts_back: bool) -> Result<Value> {
        ensure!(self.element(indices).is_integer(), Invalid, "its indices are {}", self.element(indices));
        let operation = IntegerOperation::Index { side: side as i64, counts_back };
        self.broadcasting(Operator::Integer(operation), &[indices], ElementType::I64)
    }
}

impl Lowering<'_> {
    pub(super) fn integer(&mut self, value: Value, operation: IntegerOperation) -> Result<Tensor> {
        let node = &self.graph.nodes[value];
        let operands = node
            .inputs
            .iter()
            .map(|&input| Ok(self.tensor(input)?.expanded(&node.shape)))
            .collect::<Result<Vec<_>>>()?;
        let result = self.dense_result(value, &row_major(node.shape.len()));
        let (own, element, len) = (operands.clone(), node.element, result.volume());
        self.step(
            format!("integer {operation:?}"),
            &operands.iter().collect::<Vec<_>>(),
            &result,
            Need::default(),
            move |run| {
                let lines = [0, 1, 2].map(|index| run.input(index.min(own.len() - 1)));
                let (mut position, mut offsets) = ([0; crate::graph::MAX_RANK], [0; 3]);
                for index in 0..len {
                    let mut terms = [0; 3];
                    for (number, operand) in own.iter().enumerate() {
                        let (line, at) = (lines[number], offsets[number]);
                        terms[number] = if operand.element.is_integer() {
                            integer_at(line, at)
                        } else {
                            line.get(at) as i64
                        };
                    }
                    match (element, operation.of(terms)?) {
                        (ElementType::I64, term) => set_integer(run.result, index, term),
                        (ElementType::I32, term) => set_integer(run.result, index, (term as i32).into()),
                        (_, term) => run.result.set(index, term as f32),
                    }
                    for (axis, &side) in own[0].shape.iter().enumerate().rev() {
                        position[axis] += 1;
                        offsets
                            .iter_mut()
                            .zip(&own)
                            .for_each(|(offset, operand)| *offset += operand.strides[axis]);
                        if position[axis] < side {
                            break;
                        }
                        position[axis] = 0;
                        offsets
                            .iter_mut()
                            .zip(&own)
                            .for_each(|(offset, operand)| *offset -= side * operand.strides[axis]);
                    }
                }
                Ok(())
            },
        );
        Ok(result)
    }
}
