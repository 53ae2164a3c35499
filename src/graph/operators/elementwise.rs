//! Broadcasting arithmetic, comparisons and functions.

use super::{IntegerOperation, Operator, View};
use crate::Function;
use crate::graph::lowering::Lowering;
use crate::graph::tensor::Tensor;
use crate::graph::{ElementType, Graph, Result, Value, ensure, refusal};
use crate::layers::elementwise::{Chain, Instruction, MAX_OPERANDS, Operation};

impl Graph {
    /// The operands have one type, but for the condition of a `Where`.
    pub fn apply(&mut self, operation: Operation, operands: &[Value]) -> Result<Value> {
        use Operation::*;
        ensure!(operands.len() == operation.arity(), Invalid, "it takes {} operands", operation.arity());
        let (condition, terms) = operands.split_at(usize::from(operation == Where));
        let element = self.element(terms[0]);
        let are_alike = terms.iter().all(|&term| self.element(term) == element)
            && condition.iter().all(|&value| self.element(value) == ElementType::Bool);
        ensure!(are_alike, Invalid, "the types of its operands do not match");
        let compares = matches!(operation, Equal | Greater | GreaterOrEqual);
        let operator = match (element, operation) {
            (ElementType::F32, Function(function)) => Operator::single(Function(function.checked()?)),
            (ElementType::F32, _) => Operator::single(operation),
            (ElementType::Bool, _) if compares || matches!(operation, Max | Min | Where) => {
                Operator::single(operation)
            }
            (ElementType::I32 | ElementType::I64, _) if IntegerOperation::knows(operation) => {
                Operator::Integer(IntegerOperation::Same(operation))
            }
            _ => return Err(refusal!(Unsupported, "it does not take {element}")),
        };
        self.broadcasting(operator, operands, if compares { ElementType::Bool } else { element })
    }

    /// Elements that are only repeats are computed once.
    pub(super) fn broadcasting(
        &mut self,
        operator: Operator,
        operands: &[Value],
        element: ElementType,
    ) -> Result<Value> {
        let shape_of = |graph: &Self, values: &[Value]| {
            Self::broadcast(&values.iter().map(|&value| graph.shape(value)).collect::<Vec<_>>())
        };
        let unexpanded = |&value: &Value| match self.nodes[value].operator {
            Operator::View(View::Expand) => self.nodes[value].inputs[0],
            _ => value,
        };
        let (whole, operands) =
            (shape_of(self, operands)?, operands.iter().map(unexpanded).collect::<Vec<_>>());
        let result = self.push(operator, &operands, &shape_of(self, &operands)?, element)?;
        self.expand(result, &whole)
    }

    pub fn function(&mut self, function: Function, x: Value) -> Result<Value> {
        self.apply(Operation::Function(function), &[x])
    }

    /// With a float as the second operand.
    pub fn apply_to_scalar(&mut self, operation: Operation, x: Value, scalar: f32) -> Result<Value> {
        let scalar = self.scalar(scalar)?;
        self.apply(operation, &[x, scalar])
    }

    /// Whether each element is zero or false.
    pub fn not(&mut self, x: Value) -> Result<Value> {
        let zero = self.filled(self.element(x), &[], 0)?;
        self.apply(Operation::Equal, &[x, zero])
    }

    /// The usual exponents become quicker operations.
    pub fn power(&mut self, x: Value, exponent: Value) -> Result<Value> {
        let shape = Self::broadcast(&[self.shape(x), self.shape(exponent)])?;
        let result = match self.as_scalar(exponent).filter(|_| self.element(x) == ElementType::F32) {
            Some(1.0) => x,
            Some(0.5) => self.apply(Operation::Sqrt, &[x])?,
            Some(2.0) => self.apply(Operation::Mul, &[x, x])?,
            Some(3.0) => {
                let square = self.apply(Operation::Mul, &[x, x])?;
                self.apply(Operation::Mul, &[square, x])?
            }
            _ => self.apply(Operation::Pow, &[x, exponent])?,
        };
        self.expand(result, &shape)
    }

    /// `x` where it is positive, and else `alpha · (eˣ − 1)`.
    pub fn elu(&mut self, x: Value, alpha: f32) -> Result<Value> {
        let is_positive = self.apply_to_scalar(Operation::Greater, x, 0.0)?;
        let curve = self.apply(Operation::ExpMinusOne, &[x])?;
        let curve = self.apply_to_scalar(Operation::Mul, curve, alpha)?;
        self.apply(Operation::Where, &[is_positive, x, curve])
    }

    /// `slope · x + offset`, held between 0 and 1.
    pub fn hard_sigmoid(&mut self, x: Value, slope: f32, offset: f32) -> Result<Value> {
        let line = self.apply_to_scalar(Operation::Mul, x, slope)?;
        let line = self.apply_to_scalar(Operation::Add, line, offset)?;
        self.function(Function::Clamp(0.0, 1.0), line)
    }

    /// The operation and the operands of a node that has not been fused.
    pub(in crate::graph) fn as_operation(&self, value: Value) -> Option<(Operation, &[Value])> {
        let node = &self.nodes[value];
        let Operator::Elementwise(program) = &node.operator else { return None };
        let Some(&Instruction::Apply(operation)) = program.last() else { return None };
        Some((operation, &node.inputs))
    }
}

impl Operator {
    pub(in crate::graph) fn single(operation: Operation) -> Self {
        Self::Elementwise(
            (0..operation.arity()).map(Instruction::Load).chain([Instruction::Apply(operation)]).collect(),
        )
    }
}

impl Lowering<'_> {
    pub(super) fn elementwise(&mut self, value: Value, program: &[Instruction]) -> Result<Tensor> {
        let node = &self.graph.nodes[value];
        let operands = node
            .inputs
            .iter()
            .map(|&input| Ok(self.tensor(input)?.expanded(&node.shape)))
            .collect::<Result<Vec<_>>>()?;
        let order =
            operands.iter().rev().max_by_key(|operand| operand.distinct()).expect("it has operands").order();
        let result = self.result(value, &order, |_| true);
        self.chain(program.to_vec(), &operands, &result);
        Ok(result)
    }

    /// The operands have the result's shape.
    pub(super) fn chain(&mut self, program: Vec<Instruction>, operands: &[Tensor], result: &Tensor) {
        let operations: Vec<_> = program
            .iter()
            .filter_map(|each| if let Instruction::Apply(operation) = each { Some(operation) } else { None })
            .collect();
        let name = format!("elementwise {operations:?}");
        let strides: Vec<&[usize]> =
            [result].into_iter().chain(operands).map(|tensor| &tensor.strides[..]).collect();
        let chain = Chain::new(program, &result.shape, &strides);
        let reads: Vec<&Tensor> = operands.iter().collect();
        let step = self.step(name, &reads, result, chain.need(self.context), move |run| {
            let mut lines = [run.result.src(); MAX_OPERANDS];
            (0..run.input_count()).for_each(|index| lines[index] = run.input(index));
            chain.run(run.context, &lines[..run.input_count()], run.result, run.workspace)
        });
        // Each block of such an operand is read just before the same block is written.
        let is_aligned = |own: &Tensor| {
            operands.iter().all(|other| {
                other.buffer != own.buffer
                    || (other.offset == own.offset && other.has_strides(&result.strides))
            })
        };
        step.may_replace = (0..operands.len()).filter(|&index| is_aligned(&operands[index])).collect();
    }
}
