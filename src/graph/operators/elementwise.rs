//! Broadcasting arithmetic, comparisons, functions and casts.

use super::{Listed, Operator, as_scalar, before_expand, broadcast, expand, number, scalar};
use crate::Function;
use crate::graph::plan::Planner;
use crate::graph::plan::tensor::Tensor;
use crate::graph::{ElementType, Graph, Node, Result, Side, Sides, Value, ensure};
use crate::layers::elementwise::{Chain, Formula, Instruction, MAX_OPERANDS, Operation, Recipe};
use crate::simd::Src;
use std::sync::Arc;

#[derive(Clone, Hash)]
pub struct Elementwise(pub Arc<Recipe>);

impl Elementwise {
    pub fn new(instructions: Vec<Instruction>) -> Self {
        Self(Arc::new(Recipe::new(instructions)))
    }

    /// Unless several have been fused.
    pub fn only_formula(&self) -> Option<Formula> {
        let mut formulas = self.0.formulas();
        formulas.next().filter(|formula| self.0.instructions.len() == formula.arity() + 1)
    }

    /// The operands have the result's shape.
    pub fn add_step(&self, planner: &mut Planner, operands: &[Tensor], result: &Tensor) {
        let strides = [result].into_iter().chain(operands).map(|tensor| &tensor.strides);
        let chain = Chain::new(self.0.clone(), &result.shape, strides);
        let mut step =
            planner.step("elementwise", operands, &[*result], chain.need(planner.context), move |frame| {
                let mut lines = [Src::new(&[]); MAX_OPERANDS];
                (0..frame.input_count()).for_each(|index| lines[index] = frame.input(index));
                chain.run(frame.context, &lines[..frame.input_count()], frame.output(0), frame.workspace)
            });
        step.detail(format_args!("{}", self.0));
        for (index, own) in operands.iter().enumerate() {
            let is_in_step =
                |other: &Tensor| other.offset == own.offset && other.has_strides(&result.strides);
            let is_alike = own.element.size() == result.element.size();
            if is_alike && operands.iter().filter(|other| other.buffer == own.buffer).all(is_in_step) {
                step.may_replace(index);
            }
        }
    }
}

impl Operator for Elementwise {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let shape = planner.shape(node.value)?;
        let mut operands = Vec::with_capacity(node.inputs.len());
        for &input in &node.inputs {
            operands.push(planner.tensor(input)?.expanded(shape));
        }
        let largest =
            operands.iter().rev().max_by_key(|operand| operand.distinct()).expect("it has operands");
        let result = planner.result(node.value, &largest.order(), |_| true)?;
        self.add_step(planner, &operands, &result);
        Ok(())
    }

    fn list(&self, sides: &mut Sides, operands: &[Listed], shape: &[usize]) -> Option<Vec<Side>> {
        let formula = self.only_formula().filter(|formula| formula.arity() == operands.len())?;
        let lists: Vec<Vec<Side>> = operands.iter().map(|operand| operand.expanded(shape)).collect();
        let words = |index: usize| {
            std::array::from_fn(|operand| lists.get(operand).map_or(Side::ZERO, |list| list[index]))
        };
        (0..lists[0].len()).map(|index| of_sides(sides, formula, words(index))).collect()
    }
}

/// One element. Integers stay polynomials, so that equal sides can be seen to be equal. `None` if it fails.
fn of_sides(sides: &mut Sides, formula: Formula, words @ [a, b, c]: [Side; 3]) -> Option<Side> {
    use ElementType::{I32, I64};
    use Operation::*;
    if let [Some(a), Some(b), Some(c)] = words.map(Side::fixed) {
        return formula.of_words([a, b, c]).map(Side::Fixed);
    }
    let wide = match formula {
        Formula::Cast { from: I32 | I64, to: I32 | I64 } => a,
        Formula::Apply(Where, _) => {
            let is_false = sides.are_equal(a, Side::ZERO);
            return Some(sides.choose(is_false, c, b));
        }
        Formula::Apply(Div | Modulo | Remainder, element) if element.is_integer() && sides.is_zero(b) => {
            return None;
        }
        Formula::Apply(Add, I32 | I64) => sides.add(a, b),
        Formula::Apply(Sub, I32 | I64) => sides.sub(a, b),
        Formula::Apply(Mul, I32 | I64) => sides.mul(a, b),
        Formula::Apply(Max, I32 | I64) => sides.max(a, b),
        Formula::Apply(Min, I32 | I64) => sides.min(a, b),
        Formula::Apply(Div, I32 | I64)
            if [a, b].iter().all(|&side| sides.is_at_most(Side::ZERO, side) == Some(true)) =>
        {
            sides.div(a, b)
        }
        Formula::Apply(Equal, I32 | I64) if a == b => Side::ONE,
        Formula::Apply(Equal, I32 | I64) if sides.plainly_differ(a, b) => Side::ZERO,
        _ => return Some(sides.formula(formula, words)),
    };
    let [lowest, highest] = [i32::MIN, i32::MAX].map(|end| Side::Fixed(end.into()));
    let fits = formula.result_type() != I32
        || (sides.may_be_at_most(lowest, wide) && sides.may_be_at_most(wide, highest));
    Some(if fits { wide } else { sides.formula(formula, words) })
}

/// Elements that are only repeats are computed once.
pub fn compute(graph: &mut Graph, formula: Formula, operands: &[Value]) -> Result<Value> {
    let shape_of = |graph: &mut Graph, values: &[Value]| {
        let shapes: Vec<_> = values.iter().map(|&value| graph.shape(value)).collect();
        broadcast(&mut graph.sides, &shapes)
    };
    let whole = shape_of(graph, operands)?;
    let operands: Vec<Value> = operands.iter().map(|&operand| before_expand(graph, operand)).collect();
    let shape = shape_of(graph, &operands)?;
    let instructions = (0..operands.len()).map(Instruction::Load).chain([Instruction::Compute(formula)]);
    let result =
        graph.add(Elementwise::new(instructions.collect()), &operands, formula.result_type(), shape)?;
    expand(graph, result, &whole)
}

/// The operands have one type, but for the condition of a `Where`.
pub fn apply(graph: &mut Graph, operation: Operation, operands: &[Value]) -> Result<Value> {
    ensure!(operands.len() == operation.arity(), Invalid, "it takes {} operands", operation.arity());
    let element = graph.element(operands[operands.len() - 1]);
    let formula = Formula::Apply(operation, element);
    let are_alike = operands
        .iter()
        .enumerate()
        .all(|(index, &operand)| graph.element(operand) == formula.operand_type(index));
    ensure!(are_alike, Invalid, "the types of its operands do not match");
    ensure!(formula.is_defined(), Unsupported, "it does not take {element}");
    if let Operation::Function(function) = operation {
        function.checked()?;
    }
    compute(graph, formula, operands)
}

/// With a number of the same type as the second operand.
pub fn apply_to_scalar(graph: &mut Graph, operation: Operation, x: Value, value: f32) -> Result<Value> {
    let value = scalar(graph, value)?;
    let value = cast(graph, value, graph.element(x))?;
    apply(graph, operation, &[x, value])
}

/// The same with an integer that may be free.
pub fn apply_to_side(graph: &mut Graph, operation: Operation, x: Value, side: Side) -> Result<Value> {
    let value = number(graph, graph.element(x), side)?;
    apply(graph, operation, &[x, value])
}

/// A float loses its fraction on the way to an integer.
pub fn cast(graph: &mut Graph, x: Value, to: ElementType) -> Result<Value> {
    use ElementType::{Bool, F16, F32};
    match (graph.element(x), to) {
        (from, _) if from == to => Ok(x),
        (F32, F16) if before_widening(graph, x) != x => Ok(before_widening(graph, x)),
        (from @ (F16 | F32), F16 | F32) => compute(graph, Formula::Cast { from, to }, &[x]),
        (F16, _) | (_, F16) => cast(graph, x, F32).and_then(|float| cast(graph, float, to)),
        (_, Bool) => not(graph, x).and_then(|is_zero| not(graph, is_zero)),
        (from, _) => compute(graph, Formula::Cast { from, to }, &[x]),
    }
}

/// The halves that it has been widened from, or else itself.
pub fn before_widening(graph: &Graph, x: Value) -> Value {
    let formula = graph.operator::<Elementwise>(x).and_then(Elementwise::only_formula);
    if let Some(Formula::Cast { from: ElementType::F16, .. }) = formula { graph.node(x).inputs[0] } else { x }
}

pub fn function(graph: &mut Graph, function: Function, x: Value) -> Result<Value> {
    apply(graph, Operation::Function(function), &[x])
}

/// Whether each element is zero or false.
pub fn not(graph: &mut Graph, x: Value) -> Result<Value> {
    let zero = super::list(graph, graph.element(x), &[], vec![Side::ZERO])?;
    apply(graph, Operation::Equal, &[x, zero])
}

pub fn negate(graph: &mut Graph, x: Value) -> Result<Value> {
    apply_to_scalar(graph, Operation::Mul, x, -1.0)
}

/// The usual exponents become quicker operations.
pub fn power(graph: &mut Graph, x: Value, exponent: Value) -> Result<Value> {
    let shapes = [graph.shape(x), graph.shape(exponent)];
    let shape = broadcast(&mut graph.sides, &shapes)?;
    let result = match as_scalar(graph, exponent).filter(|_| graph.element(x) == ElementType::F32) {
        Some(1.0) => x,
        Some(0.5) => apply(graph, Operation::Sqrt, &[x])?,
        Some(2.0) => apply(graph, Operation::Mul, &[x, x])?,
        Some(3.0) => {
            let square = apply(graph, Operation::Mul, &[x, x])?;
            apply(graph, Operation::Mul, &[square, x])?
        }
        _ => apply(graph, Operation::Pow, &[x, exponent])?,
    };
    expand(graph, result, &shape)
}

/// `x` where it is positive, and else `alpha · (eˣ − 1)`.
pub fn elu(graph: &mut Graph, x: Value, alpha: f32) -> Result<Value> {
    let is_positive = apply_to_scalar(graph, Operation::Greater, x, 0.0)?;
    let curve = apply(graph, Operation::ExpMinusOne, &[x])?;
    let curve = apply_to_scalar(graph, Operation::Mul, curve, alpha)?;
    apply(graph, Operation::Where, &[is_positive, x, curve])
}

/// `slope · x + offset`, held between 0 and 1.
pub fn hard_sigmoid(graph: &mut Graph, x: Value, slope: f32, offset: f32) -> Result<Value> {
    let line = apply_to_scalar(graph, Operation::Mul, x, slope)?;
    let line = apply_to_scalar(graph, Operation::Add, line, offset)?;
    function(graph, Function::Clamp(0.0, 1.0), line)
}

/// The lowest and the highest value of a type of 8 bits.
pub fn range_of_bytes(element: ElementType) -> Option<(f32, f32)> {
    match element {
        ElementType::U8 => Some((u8::MIN.into(), u8::MAX.into())),
        ElementType::I8 => Some((i8::MIN.into(), i8::MAX.into())),
        _ => None,
    }
}

/// Adds 128 to signed bytes or takes it from unsigned ones, and changes their type. That keeps their distances.
pub fn with_other_sign(graph: &mut Graph, bytes: Value) -> Result<Value> {
    let from = graph.element(bytes);
    let half = number(graph, from, Side::Fixed(1 << (u8::BITS - 1)))?;
    let to = if from == ElementType::U8 { ElementType::I8 } else { ElementType::U8 };
    let instructions = vec![
        Instruction::Load(0),
        Instruction::Load(1),
        Instruction::Compute(Formula::Apply(Operation::Add, from)),
        Instruction::Compute(Formula::Cast { from, to }),
    ];
    graph.add(Elementwise::new(instructions), &[bytes, half], to, graph.shape(bytes))
}

/// Whether [`with_other_sign`] has made it of its node's first input.
pub fn has_other_sign(graph: &mut Graph, value: Value) -> bool {
    let inputs = &graph.node(value).inputs;
    let Some(&bytes) = inputs.first().filter(|&&first| range_of_bytes(graph.element(first)).is_some()) else {
        return false;
    };
    graph.operator::<Elementwise>(value).is_some()
        && with_other_sign(graph, bytes).is_ok_and(|own| own == value)
}
