//! Resizing. Steps of their own fill the tables of sources and weights, so planning takes no longer for a long side.

mod sources;

pub use sources::{Coordinates, Kernel, Rounding};

use super::{Lookup, Negative, Operator};
use crate::graph::plan::tensor::{Axes, Tensor};
use crate::graph::plan::{Grouped, Planner};
use crate::graph::{ElementType, Graph, Node, Origin, Result, Shape, Side, Value, ensure};
use crate::layers::reduce::Around;
use crate::layers::sample::{Sample, Taps};
use crate::runtime::Need;
use sources::Axis;

/// How much longer an axis gets.
#[derive(Clone, Copy, Hash)]
pub enum Scale {
    /// The word of a float.
    Given(Side),
    Ratio {
        outputs: Side,
        inputs: Side,
    },
    /// The ratio of the axis's own sides, in floats as PyTorch rounds it.
    RoundedRatio,
}

#[derive(Clone, Copy, Hash)]
pub enum Interpolation {
    Nearest(Rounding),
    Weighted(Kernel),
}

#[derive(Hash)]
pub struct Resize {
    /// For each axis.
    pub scales: Vec<Scale>,
    pub coordinates: Coordinates,
    pub interpolation: Interpolation,
}

pub fn resize(graph: &mut Graph, x: Value, shape: Shape, resize: Resize) -> Result<Value> {
    let old = graph.shape(x);
    let mut has_sources =
        |(&old, &new): (&Side, &Side)| old == new || !graph.sides.is_zero(old) || graph.sides.is_zero(new);
    let fits = shape.len() == old.len() && old.iter().zip(&shape).all(&mut has_sources);
    ensure!(fits, Invalid, "{} cannot be resized to {}", graph.show(x), graph.sides.show(&shape));
    if let Interpolation::Weighted(_) = resize.interpolation {
        graph.require_floats(&[x])?;
    }
    graph.add(resize, &[x], graph.element(x), shape)
}

impl Operator for Resize {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let input = planner.tensor(node.inputs[0])?;
        let shape = planner.shape(node.value)?;
        let describe = |number: usize| {
            let axis = Axis::new(
                input.shape[number],
                shape[number],
                self.scales[number],
                self.coordinates,
                planner.request.sizes,
            );
            axis.is_resized().then_some((number, axis))
        };
        let axes: Vec<(usize, Axis)> = input.order().into_iter().filter_map(describe).collect();
        match self.interpolation {
            _ if axes.is_empty() => planner.set(node.value, input),
            Interpolation::Nearest(rounding) => plan_nearest(planner, node.value, &input, &axes, rounding)?,
            Interpolation::Weighted(kernel) => plan_weighted(planner, node, axes, kernel)?,
        }
        Ok(())
    }

    fn origin(&self) -> Origin {
        let of_scale = |scale: &Scale| match scale {
            Scale::Given(word) => Side::origin_of([word]),
            Scale::Ratio { outputs, inputs } => Side::origin_of([outputs, inputs]),
            Scale::RoundedRatio => Origin::Constants,
        };
        self.scales.iter().map(of_scale).fold(Origin::Constants, Origin::max)
    }
}

/// One lookup for all axes.
fn plan_nearest(
    planner: &mut Planner,
    value: Value,
    input: &Tensor,
    axes: &[(usize, Axis)],
    rounding: Rounding,
) -> Result<()> {
    let mut lookup = Lookup {
        followers: (0..input.rank()).map(Some).collect(),
        indexed: Vec::new(),
        negative: Negative::IsRefused,
    };
    let mut tables = Vec::new();
    for &(number, axis) in axes {
        let shape: Axes =
            (0..input.rank()).map(|other| if other == number { axis.outputs } else { 1 }).collect();
        let table = planner.temporary(ElementType::I64, shape, &input.order())?;
        planner.step("table", [], &[table], Need::default(), move |frame| {
            axis.write_nearest(rounding, frame.output(0));
            Ok(())
        });
        tables.push(table);
        lookup.followers[number] = None;
        lookup.indexed.push(number);
    }
    let result = planner.result(value, &input.order(), |_| true)?;
    lookup.add_step(planner, input, &tables, &result);
    Ok(())
}

/// Axis by axis. An inner axis is the slowest to mix, so it goes while the tensor is smallest.
fn plan_weighted(
    planner: &mut Planner,
    node: &Node,
    mut axes: Vec<(usize, Axis)>,
    kernel: Kernel,
) -> Result<()> {
    let shrinking = axes.iter().filter(|(_, axis)| axis.outputs < axis.inputs).count();
    axes.sort_by_key(|(_, axis)| axis.outputs >= axis.inputs);
    axes[shrinking..].reverse();
    let order = planner.tensor(node.inputs[0])?.order();
    let mut input = planner.dense(node.inputs[0], &order)?;
    for (turn, &(number, axis)) in axes.iter().enumerate() {
        let taps = axis.taps(kernel)?;
        let table_shape = [axis.outputs, taps].into_iter().collect();
        let slices = planner.temporary(ElementType::I64, table_shape, &[0, 1])?;
        let weights = planner.temporary(ElementType::F32, table_shape, &[0, 1])?;
        planner.step("table", [], &[slices, weights], Need::default(), move |frame| {
            axis.write_taps(kernel, frame.output(0), frame.output(1));
            Ok(())
        });
        let around = Grouped::new(input, order, &[number]).expect("one axis lies together").around;
        let layer = Sample { around, outputs: axis.outputs, taps };
        let mut shape = input.shape;
        shape[number] = axis.outputs;
        let is_last = turn + 1 == axes.len();
        let result = if is_last {
            planner.dense_result(node.value, &order)
        } else {
            planner.temporary(ElementType::F32, shape, &order)
        }?;
        planner
            .step(
                "resize",
                [&input, &slices, &weights],
                &[result],
                planner.threads_for(layer.cycles()),
                move |frame| {
                    layer.run(
                        frame.context,
                        frame.input(0),
                        Taps { slices: frame.input(1), weights: frame.input(2) },
                        frame.output(0),
                    );
                    Ok(())
                },
            )
            .detail(format_args!("axis={number} taps={taps}"));
        input = result;
    }
    Ok(())
}

/// Its operands are those of [`mix_rows`].
#[derive(Hash)]
struct MixRows;

/// Weighted sums of a matrix's rows. `rows` and `weights` are `[sum][tap]`, and each of `rows` lies inside the matrix.
pub fn mix_rows(graph: &mut Graph, matrix: Value, rows: Value, weights: Value) -> Result<Value> {
    graph.add(
        MixRows,
        &[matrix, rows, weights],
        ElementType::F32,
        vec![graph.shape(rows)[0], graph.shape(matrix)[1]],
    )
}

impl Operator for MixRows {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let reads = node.inputs.iter().map(|&input| planner.row_major(input)).collect::<Result<Vec<_>>>()?;
        let result = planner.dense_result(node.value, &[0, 1])?;
        let [len, inner] = reads[0].matrix_sides();
        let [outputs, taps] = reads[1].matrix_sides();
        let layer = Sample { around: Around { outer: 1, len, inner }, outputs, taps };
        planner.step("mix", &reads, &[result], planner.threads_for(layer.cycles()), move |frame| {
            layer.run(
                frame.context,
                frame.input(0),
                Taps { slices: frame.input(1), weights: frame.input(2) },
                frame.output(0),
            );
            Ok(())
        });
        Ok(())
    }
}
