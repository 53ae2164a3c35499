//! Reductions. Each keeps its axes, with one element in each.

use super::{Listed, Operator, expand, list, scalar};
use crate::graph::plan::tensor::{Axes, Tensor};
use crate::graph::plan::{Grouped, Planner};
use crate::graph::{ElementType, Graph, Node, Result, Side, Sides, Value, ensure};
use crate::kernels::element::{Number, with_number};
use crate::layers::reduce::{self as layer, Extreme, Reduction, locate_extremes};

/// A variance has its centres as a second operand.
#[derive(Hash)]
pub struct Reduce {
    pub reduction: Reduction,
    /// They are sorted.
    pub axes: Vec<usize>,
}

/// Any but a variance.
pub fn reduce(graph: &mut Graph, reduction: Reduction, x: Value, axes: &[usize]) -> Result<Value> {
    add_reduction(graph, reduction, &[x], axes)
}

/// `mean` has the result's shape.
pub fn variance(graph: &mut Graph, x: Value, mean: Value, axes: &[usize]) -> Result<Value> {
    add_reduction(graph, Reduction::Variance, &[x, mean], axes)
}

fn add_reduction(graph: &mut Graph, reduction: Reduction, inputs: &[Value], axes: &[usize]) -> Result<Value> {
    let element = graph.element(inputs[0]);
    let is_defined = match reduction {
        Reduction::Mean | Reduction::Variance => element == ElementType::F32,
        Reduction::Max | Reduction::Min => element != ElementType::F16,
        Reduction::Sum | Reduction::Product => !matches!(element, ElementType::F16 | ElementType::Bool),
    };
    ensure!(is_defined, Unsupported, "it does not take {element}");
    let mut axes = axes.to_vec();
    axes.sort_unstable();
    axes.dedup();
    let mut shape = graph.shape(inputs[0]);
    let mut is_empty = false;
    for &axis in &axes {
        graph.require_axis(inputs[0], axis)?;
        is_empty |= graph.sides.is_zero(std::mem::replace(&mut shape[axis], Side::ONE));
    }
    if is_empty {
        return of_nothing(graph, reduction, element).and_then(|nothing| expand(graph, nothing, &shape));
    }
    graph.add(Reduce { reduction, axes }, inputs, element, shape)
}

fn of_nothing(graph: &mut Graph, reduction: Reduction, element: ElementType) -> Result<Value> {
    let word = with_number!(element, T => element.word_of(bytemuck::bytes_of(&match reduction {
        Reduction::Mean | Reduction::Variance => return scalar(graph, f32::NAN),
        Reduction::Sum => T::ZERO,
        Reduction::Max => T::LOWEST,
        Reduction::Min if element != ElementType::Bool => T::HIGHEST,
        Reduction::Min | Reduction::Product => T::ONE,
    })));
    list(graph, element, &[], vec![Side::Fixed(word)])
}

impl Reduce {
    fn add_step(&self, planner: &mut Planner, input: &Grouped, centres: &Tensor, result: Tensor) {
        let layer =
            layer::Reduce { reduction: self.reduction, element: result.element, around: input.around };
        planner
            .step(
                "reduce",
                [&input.tensor, centres],
                &[result],
                planner.threads_for(layer.around.cycles()),
                move |frame| {
                    layer.run(frame.context, frame.input(0), frame.input(1), frame.output(0));
                    Ok(())
                },
            )
            .detail(format_args!("{:?} axes={:?}", self.reduction, self.axes));
    }

    /// Axes that lie apart in a dense tensor are reduced run by run, from the innermost on, until the rest lie together.
    fn by_runs(&self, planner: &mut Planner, mut tensor: Tensor) -> Result<Grouped> {
        let order = tensor.order();
        loop {
            if let Some(grouped) = Grouped::new(tensor, order, &self.axes) {
                return Ok(grouped);
            }
            let long_axes = order.into_iter().rev().filter(|&axis| tensor.shape[axis] > 1);
            let is_reduced = |axis: &usize| self.axes.contains(axis);
            let run: Axes = long_axes.skip_while(|axis| !is_reduced(axis)).take_while(is_reduced).collect();
            let input = Grouped::new(tensor, order, &run).expect("a run lies together");
            let mut shape = tensor.shape;
            run.iter().for_each(|&axis| shape[axis] = 1);
            tensor = planner.temporary(tensor.element, shape, &order)?;
            self.add_step(planner, &input, &input.tensor, tensor);
        }
    }
}

impl Operator for Reduce {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let given = planner.tensor(node.inputs[0])?;
        let input = if self.reduction != Reduction::Variance && given.is_dense_in(&given.order()) {
            self.by_runs(planner, given)?
        } else {
            planner.around(node.inputs[0], &self.axes)?
        };
        let centres =
            node.inputs.get(1).map_or(Ok(input.tensor), |&centres| planner.dense(centres, &input.order))?;
        let result = planner.dense_result(node.value, &input.order)?;
        self.add_step(planner, &input, &centres, result);
        Ok(())
    }

    fn list(&self, sides: &mut Sides, operands: &[Listed], shape: &[usize]) -> Option<Vec<Side>> {
        let join = match self.reduction {
            _ if operands[0].tensor.element != ElementType::I64 || shape.iter().any(|&side| side > 1) => {
                return None;
            }
            Reduction::Sum => Sides::add,
            Reduction::Product => Sides::mul,
            Reduction::Max => Sides::max,
            _ => Sides::min,
        };
        operands[0]
            .words
            .iter()
            .copied()
            .reduce(|total, word| join(sides, total, word))
            .map(|total| vec![total])
    }
}

#[derive(Hash)]
pub struct Locate {
    axis: usize,
    extreme: Extreme,
}

/// The place of the largest or the smallest element along an axis.
pub fn locate(graph: &mut Graph, extreme: Extreme, x: Value, axis: usize) -> Result<Value> {
    graph.require_axis(x, axis)?;
    ensure!(graph.element(x) != ElementType::F16, Unsupported, "it does not take float16");
    let mut shape = graph.shape(x);
    ensure!(
        !graph.sides.is_zero(std::mem::replace(&mut shape[axis], Side::ONE)),
        Invalid,
        "its axis is empty"
    );
    graph.add(Locate { axis, extreme }, &[x], ElementType::I64, shape)
}

impl Operator for Locate {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let Grouped { tensor, order, around } = planner.around(node.inputs[0], &[self.axis])?;
        let result = planner.dense_result(node.value, &order)?;
        let Self { axis, extreme } = *self;
        let element = tensor.element;
        planner
            .step("locate", [&tensor], &[result], planner.threads_for(around.cycles()), move |frame| {
                locate_extremes(frame.context, extreme, element, around, frame.input(0), frame.output(0));
                Ok(())
            })
            .detail(format_args!("axis={axis}"));
        Ok(())
    }
}
