//! Picks elements by their indices.

use super::{Listed, Operator, before_widening, cast, listed, reshape, slice, with_trailing_axes};
use crate::graph::plan::Planner;
use crate::graph::plan::tensor::{Axes, Tensor, row_major};
use crate::graph::{ElementType, Graph, MAX_RANK, Node, Result, Shape, Side, Sides, Value, ensure};
use crate::layers::lookup::{self as layer, IndexedAxis};
use crate::simd::Src;

/// What a negative index means.
#[derive(Clone, Copy, PartialEq, Hash)]
pub enum Negative {
    CountsBack,
    IsRefused,
}

/// Gives each element of a list a place in a table. As an operator it picks, and its operands are the table and the indices.
#[derive(Clone, Hash)]
pub struct Lookup {
    /// For each axis of the list, the axis of the table that follows it.
    pub followers: Vec<Option<usize>>,
    /// For each tensor of indices, its axis of the table. They are `int64`, and broadcast to the list.
    pub indexed: Vec<usize>,
    pub negative: Negative,
}

/// A lookup with its indices, and the shape of its list.
pub struct Selection {
    pub lookup: Lookup,
    pub indices: Vec<Value>,
    pub shape: Shape,
}

impl Selection {
    /// The axes of `indices` take the place of `axis`.
    pub fn along(
        graph: &mut Graph,
        table: Value,
        axis: usize,
        indices: Value,
        negative: Negative,
    ) -> Result<Self> {
        graph.require_axis(table, axis)?;
        let old = graph.shape(table);
        let shape = [&old[..axis], &graph.shape(indices), &old[axis + 1..]].concat();
        let followers =
            (0..axis).map(Some).chain(vec![None; graph.rank(indices)]).chain((axis + 1..old.len()).map(Some));
        let lookup = Lookup { followers: followers.collect(), indexed: vec![axis], negative };
        Ok(Self { lookup, indices: vec![widened(graph, indices, old.len() - axis - 1)?], shape })
    }

    /// With a tensor of indices for each of the table's first axes. Those broadcast to `outer`, and `None` stands for each
    /// element's own place along that axis.
    pub fn by_axes(
        graph: &mut Graph,
        table: Value,
        given: &[Option<Value>],
        outer: &[Side],
        negative: Negative,
    ) -> Result<Self> {
        let old = graph.shape(table);
        let misfit = |graph: &Graph| {
            format!("its indices {} do not suit {}", graph.sides.show(outer), graph.show(table))
        };
        ensure!(given.len() <= old.len(), Invalid, "{}", misfit(graph));
        let followers = vec![None; outer.len()].into_iter().chain((given.len()..old.len()).map(Some));
        let mut lookup = Lookup { followers: followers.collect(), indexed: Vec::new(), negative };
        let mut indices = Vec::new();
        for (axis, &given_indices) in given.iter().enumerate() {
            if let Some(own) = given_indices {
                let own = super::expand(graph, own, outer)?;
                indices.push(widened(graph, own, old.len() - given.len())?);
                lookup.indexed.push(axis);
            } else {
                ensure!(
                    axis < outer.len() && graph.sides.may_be_at_most(outer[axis], old[axis]),
                    Invalid,
                    "{}",
                    misfit(graph)
                );
                lookup.followers[axis] = Some(axis);
            }
        }
        Ok(Self { lookup, indices, shape: [outer, &old[given.len()..]].concat() })
    }

    /// Each element belongs to its own place, but for its index along `axis`.
    pub fn by_elements(
        graph: &mut Graph,
        table: Value,
        axis: usize,
        indices: Value,
        negative: Negative,
    ) -> Result<Self> {
        graph.require_axis(table, axis)?;
        ensure!(
            graph.rank(indices) == graph.rank(table),
            Invalid,
            "its indices have another rank than its data"
        );
        let given: Vec<_> = (0..graph.rank(table)).map(|other| (other == axis).then_some(indices)).collect();
        Self::by_axes(graph, table, &given, &graph.shape(indices), negative)
    }

    /// A table of halves is widened only afterwards.
    pub fn pick(self, graph: &mut Graph, table: Value) -> Result<Value> {
        let stored = before_widening(graph, table);
        let picked = graph.add(
            self.lookup,
            &[vec![stored], self.indices].concat(),
            graph.element(stored),
            self.shape,
        )?;
        cast(graph, picked, graph.element(table))
    }
}

/// As `int64`, and ready to broadcast over this many more axes.
fn widened(graph: &mut Graph, indices: Value, trailing_axes: usize) -> Result<Value> {
    ensure!(graph.element(indices).is_integer(), Invalid, "its indices are {}", graph.element(indices));
    let indices = cast(graph, indices, ElementType::I64)?;
    with_trailing_axes(graph, indices, trailing_axes)
}

/// See [`Selection::along`]. One index that is known makes a view.
pub fn gather(graph: &mut Graph, x: Value, axis: usize, indices: Value, negative: Negative) -> Result<Value> {
    let selection = Selection::along(graph, x, axis, indices, negative)?;
    let Some(&[index]) = listed(graph, selection.indices[0]).as_ref().map(|listed| &listed.words[..]) else {
        return selection.pick(graph, x);
    };
    let from_end = graph.sides.add(index, graph.shape(x)[axis]);
    let is_forward =
        if negative == Negative::CountsBack { graph.sides.is_at_most(Side::ZERO, index) } else { Some(true) };
    let start = graph.sides.choose(is_forward, index, from_end);
    let picked = slice(graph, x, axis, start, Side::ONE)?;
    reshape(graph, picked, &selection.shape)
}

impl Lookup {
    /// Where the list's elements lie in the table, as far as their own places tell.
    fn followed(&self, table: &Tensor, shape: Axes) -> Tensor {
        let strides =
            self.followers.iter().map(|follower| follower.map_or(0, |axis| table.strides[axis])).collect();
        Tensor { shape, strides, ..*table }
    }

    pub(super) fn layer(&self, list: &Tensor, table: &Tensor, indices: &[Tensor]) -> layer::Lookup {
        let followed = self.followed(table, list.shape);
        let indices: Vec<Tensor> = indices.iter().map(|own| own.expanded(list.shape)).collect();
        let strides = [list, &followed].into_iter().chain(&indices).map(|tensor| &tensor.strides);
        let axes = self
            .indexed
            .iter()
            .map(|&axis| IndexedAxis { len: table.shape[axis], stride: table.strides[axis] });
        layer::Lookup::new(&list.shape, strides, axes.collect(), self.negative == Negative::CountsBack)
    }

    pub fn add_step(&self, planner: &mut Planner, table: &Tensor, indices: &[Tensor], result: &Tensor) {
        let layer = self.layer(result, table, indices);
        let size = table.element.size();
        let need = planner.threads_for(layer.cycles());
        planner
            .step("gather", [table].into_iter().chain(indices), &[*result], need, move |frame| {
                let mut indices = [Src::new(&[]); MAX_RANK];
                (1..frame.input_count()).for_each(|index| indices[index - 1] = frame.input(index));
                layer.gather(frame.context, size, frame.input(0), &indices, frame.output(0))
            })
            .detail(format_args!("axes={:?}", self.indexed));
    }
}

impl Operator for Lookup {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let table = planner.tensor(node.inputs[0])?;
        let indices =
            node.inputs[1..].iter().map(|&input| planner.tensor(input)).collect::<Result<Vec<_>>>()?;
        let rank = self.followers.len();
        let keeps_axes = rank == table.rank()
            && self.followers.iter().zip(0..).all(|(follower, axis)| follower.is_none_or(|own| own == axis));
        let result =
            planner
                .result(node.value, &if keeps_axes { table.order() } else { row_major(rank) }, |_| true)?;
        self.add_step(planner, &table, &indices, &result);
        Ok(())
    }

    fn list(&self, _sides: &mut Sides, operands: &[Listed], shape: &[usize]) -> Option<Vec<Side>> {
        let table = &operands[0];
        let followed = self.followed(&table.tensor, shape.iter().copied().collect());
        let mut offsets: Vec<usize> =
            (0..followed.volume()).map(|number| followed.offset_of(number, shape.len())).collect();
        for (&axis, indices) in self.indexed.iter().zip(&operands[1..]) {
            let len = table.tensor.shape[axis] as i64;
            for (offset, index) in offsets.iter_mut().zip(indices.expanded(shape)) {
                let index = index.fixed().map(|index| {
                    if index < 0 && self.negative == Negative::CountsBack { index + len } else { index }
                });
                *offset +=
                    index.filter(|index| (0..len).contains(index))? as usize * table.tensor.strides[axis];
            }
        }
        offsets.into_iter().map(|offset| table.words.get(offset).copied()).collect()
    }
}
