//! Turns a rewritten graph into a program, for given sides. Each operator plans its own steps, with a [`Planner`].
//!
//! A new size pays for this and nothing else, so planning allocates little, and hashes and formats nothing.

pub mod fold;
mod layout;
mod memory;
mod store;
mod tables;
pub mod tensor;

pub use store::{Key, Store};

use super::operators::{self, Constant, View};
use super::rewrite::rewrite;
use super::run::{Buffer, Frame, Port, Program, StepNote};
use super::{ElementType, Graph, Input, Node, Result, Side, Value, checked_side, checked_volume};
use crate::layers::copy::Copy;
use crate::layers::reduce::Around;
use crate::runtime::{Bytes, Context, Need};
use layout::Homes;
use std::sync::Arc;
use store::Kept;
use tables::{Tensors, Types};
use tensor::{Axes, Tensor, row_major};

/// A graph that has just the nodes that its outputs need, in the order in which they run. It serves any size.
pub struct Compiled {
    pub graph: Graph,
    pub outputs: Vec<Value>,
    /// If it is empty, the outputs are dense and row-major.
    output_strides: Vec<Vec<usize>>,
    homes: Homes,
    types: Types,
    /// For each value.
    kept: Vec<Kept>,
}

/// What a program is wanted for.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The program is fastest on as many threads as this has.
    pub context: &'a Context<'a>,
    pub store: &'a Store,
    /// The value of each of the graph's expressions.
    pub sizes: &'a [i64],
    pub steady_inputs: &'a [Input<'a>],
    /// Otherwise a step knows only its kind.
    pub names_steps: bool,
}

impl Compiled {
    pub fn new(mut graph: Graph, outputs: &[Value], steady_inputs: &[Input]) -> Result<Self> {
        let outputs = rewrite(&mut graph, outputs, steady_inputs)?;
        let mut compiled =
            Self::extract(&graph, &graph.ancestors(&outputs, |_| false), &outputs, Node::clone);
        compiled.graph.sides = graph.sides;
        Ok(compiled)
    }

    fn extract(whole: &Graph, order: &[Value], outputs: &[Value], copy: impl FnMut(&Node) -> Node) -> Self {
        let (graph, outputs) = whole.extract(order, outputs, copy);
        let kept = graph.makers.iter().map(|_| Kept::default()).collect();
        let homes = Homes::new(&graph, &outputs);
        Self { homes, types: Types::new(&graph), graph, outputs, output_strides: Vec::new(), kept }
    }

    pub fn with_output_strides(self, output_strides: Vec<Vec<usize>>) -> Self {
        Self { output_strides, ..self }
    }

    pub fn plan(&self, request: &Request) -> Result<Program> {
        let mut planner = Planner {
            graph: &self.graph,
            compiled: self,
            request: *request,
            context: request.context,
            program: Program::new(self.graph.input_count, request.names_steps),
            shapes: self.types.evaluate(request.sizes),
            tensors: Tensors::new(self.kept.len()),
            outputs: Vec::with_capacity(self.outputs.len()),
        };
        for (number, &value) in self.outputs.iter().enumerate() {
            planner.add_output(number, value)?;
        }
        for node in self.graph.nodes.iter().filter(|node| !node.origin.is_steady()) {
            planner.plan_node(node)?;
        }
        for (number, &value) in self.outputs.iter().enumerate() {
            let from = planner.tensor(value)?;
            let to = planner.outputs[number];
            planner.copy(&from, &to);
        }
        memory::place_buffers(&mut planner.program)?;
        Ok(planner.program)
    }
}

/// A program in the making.
pub struct Planner<'a> {
    pub graph: &'a Graph,
    pub context: &'a Context<'a>,
    pub request: Request<'a>,
    compiled: &'a Compiled,
    program: Program,
    /// Of each of the distinct types. One that is invalid only counts if it is asked for.
    shapes: Vec<Result<Axes>>,
    tensors: Tensors,
    outputs: Vec<Tensor>,
}

impl<'a> Planner<'a> {
    fn add_output(&mut self, number: usize, value: Value) -> Result<()> {
        let shape = self.shape(value)?;
        let mut tensor =
            self.in_buffer(Buffer::Output(number), self.element(value), shape, &row_major(shape.len()));
        if let Some(strides) = self.compiled.output_strides.get(number) {
            tensor.strides = strides.iter().copied().collect();
        }
        self.program.outputs.push(Port { element: tensor.element, shape, len: tensor.extent() });
        self.outputs.push(tensor);
        Ok(())
    }

    /// An operator is only asked to plan if some result has elements.
    fn plan_node(&mut self, node: &'a Node) -> Result<()> {
        let results = node.value..node.value + node.results.len();
        for value in results.clone() {
            if !self.shape(value)?.contains(&0) {
                return node.operator.plan(self, node);
            }
        }
        for value in results {
            let empty = self.allocate(value, &row_major(self.graph.rank(value)))?;
            self.set(value, empty);
        }
        Ok(())
    }

    /// Its value for this size.
    pub fn number(&self, side: Side) -> i64 {
        side.among(self.request.sizes)
    }

    pub fn size(&self, side: Side) -> Result<usize> {
        checked_side(self.number(side))
    }

    pub fn shape(&self, value: Value) -> Result<Axes> {
        self.shapes[self.compiled.types.number_of(value)].clone()
    }

    pub fn element(&self, value: Value) -> ElementType {
        self.compiled.types.element_of(value)
    }

    fn in_buffer(&mut self, buffer: Buffer, element: ElementType, shape: Axes, order: &[usize]) -> Tensor {
        self.program.buffers.push(buffer);
        Tensor::dense(self.program.buffers.len() - 1, element, shape, order)
    }

    /// One of the program's inputs, which is dense unless it has `strides`.
    pub fn input(&mut self, value: Value, number: usize, strides: Option<&[usize]>) -> Result<()> {
        let shape = self.shape(value)?;
        let mut tensor =
            self.in_buffer(Buffer::Input(number), self.element(value), shape, &row_major(shape.len()));
        tensor.strides = strides.map_or(tensor.strides, |strides| strides.iter().copied().collect());
        self.program.inputs[number] = Some(Port { element: tensor.element, shape, len: tensor.extent() });
        self.set(value, tensor);
        Ok(())
    }

    /// Says that a value is these bytes, dense and row-major.
    pub fn constant(&mut self, value: Value, bytes: Arc<Bytes>) -> Result<Tensor> {
        let shape = self.shape(value)?;
        let tensor =
            self.in_buffer(Buffer::Constant(bytes), self.element(value), shape, &row_major(shape.len()));
        self.set(value, tensor);
        Ok(tensor)
    }

    /// Says where a value lies.
    pub fn set(&mut self, value: Value, tensor: Tensor) {
        self.tensors.set(value, tensor);
    }

    /// Where an earlier value lies. A steady one gets its place only now, and a view of one stays a view.
    pub fn tensor(&mut self, value: Value) -> Result<Tensor> {
        if let Some(tensor) = self.tensors.get(value) {
            return Ok(tensor);
        }
        let graph = self.graph;
        let mut views = Vec::new();
        let mut root = value;
        while let Some(view) = graph.operator::<View>(root).filter(|_| self.tensors.get(root).is_none()) {
            views.push((root, view));
            root = graph.node(root).inputs[0];
        }
        if graph.operator::<operators::Input>(root).is_some() {
            graph.node(root).operator.plan(self, graph.node(root))?;
        }
        let mut tensor = self.tensors.get(root).map_or_else(|| self.folded_tensor(root), Ok)?;
        for (value, view) in views.into_iter().rev() {
            let shape = self.shape(value)?;
            let viewed = if shape.contains(&0) { None } else { view.of(&tensor, shape, self.request.sizes)? };
            tensor = viewed.map_or_else(|| self.folded_tensor(value), Ok)?;
            self.set(value, tensor);
        }
        Ok(tensor)
    }

    /// The elements of a steady value, dense and row-major. They are not kept for it.
    pub fn folded(&self, value: Value) -> Result<Arc<Bytes>> {
        let value = operators::before_reshape(self.graph, value);
        match self.graph.operator::<Constant>(value).and_then(Constant::plain_bytes) {
            Some(bytes) => Ok(bytes.clone()),
            None => fold::fold(self.graph, value, &self.request),
        }
    }

    /// A steady value, dense and row-major. Nothing that it is made from is kept for it.
    pub fn folded_tensor(&mut self, value: Value) -> Result<Tensor> {
        let bytes = self.keep(value, 0, || self.folded(value))?;
        self.constant(value, bytes)
    }

    /// What `make` gave for this value and class in an earlier plan, or else what it gives now.
    pub fn keep<T: Send + Sync + 'static>(
        &self,
        value: Value,
        class: usize,
        make: impl FnOnce() -> Result<Arc<T>>,
    ) -> Result<Arc<T>> {
        self.compiled.kept[value].get_or_make(class, make)
    }

    /// New working memory, dense in this order.
    pub fn temporary(&mut self, element: ElementType, shape: Axes, order: &[usize]) -> Result<Tensor> {
        let len = checked_volume(&shape)? * element.size();
        Ok(self.in_buffer(Buffer::Arena { start: 0, len }, element, shape, order))
    }

    /// The same, for a value's type and shape.
    pub fn allocate(&mut self, like: Value, order: &[usize]) -> Result<Tensor> {
        self.temporary(self.element(like), self.shape(like)?, order)
    }

    /// Gives a value the place that its step is to write to: its home if that `suits`, and else new memory.
    pub fn result(
        &mut self,
        value: Value,
        order: &[usize],
        suits: impl Fn(&Tensor) -> bool,
    ) -> Result<Tensor> {
        let home = layout::home(self, value, order)?.filter(suits);
        let tensor = home.map_or_else(|| self.allocate(value, order), Ok)?;
        self.set(value, tensor);
        Ok(tensor)
    }

    pub fn dense_result(&mut self, value: Value, order: &[usize]) -> Result<Tensor> {
        self.result(value, order, |home| home.is_dense_in(order))
    }

    /// The memory of a concatenation, which its parts may have asked for already.
    pub fn whole(&mut self, value: Value, order: &[usize]) -> Result<Tensor> {
        layout::whole(self, value, order, 0)
    }

    /// Whether a convolution of this input should work channels-last.
    pub fn wants_channels_last(&mut self, input: Value) -> Result<bool> {
        Ok(self.compiled.homes.has_many_convolutions || self.tensor(input)?.is_channels_last())
    }

    /// The value as it lies if that `suits`, and else a copy in this order.
    pub fn suited(
        &mut self,
        value: Value,
        order: &[usize],
        suits: impl Fn(&Tensor) -> bool,
    ) -> Result<Tensor> {
        let is_steady = self.graph.origin(value).is_steady();
        let mut tensor = self.tensor(value)?;
        if is_steady && !suits(&tensor) {
            tensor = self.folded_tensor(value)?;
        }
        if suits(&tensor) {
            return Ok(tensor);
        }
        let copy = self.allocate(value, order)?;
        self.copy(&tensor, &copy);
        // Later users most likely want the same.
        if !is_steady && tensor.distinct() == tensor.volume() {
            self.set(value, copy);
        }
        Ok(copy)
    }

    pub fn dense(&mut self, value: Value, order: &[usize]) -> Result<Tensor> {
        self.suited(value, order, |tensor| tensor.is_dense_in(order))
    }

    pub fn row_major(&mut self, value: Value) -> Result<Tensor> {
        self.dense(value, &row_major(self.shape(value)?.len()))
    }

    /// The value, dense in an order in which some axes lie together. That is its own order, if it can be.
    pub fn around(&mut self, value: Value, axes: &[usize]) -> Result<Grouped> {
        let tensor = self.tensor(value)?;
        let mut order = tensor.order();
        if Grouped::new(tensor, order, axes).is_none() {
            order.sort_by_key(|axis| axes.contains(axis));
        }
        Ok(Grouped::new(self.dense(value, &order)?, order, axes).expect("the axes are innermost"))
    }

    /// What a step of about this many cycles needs, if it has no scratch memory.
    pub fn threads_for(&self, cycles: f64) -> Need {
        Need::slots::<f32>(0, self.context.workers_for(cycles))
    }

    /// Adds a step. Its action finds the tensors in its frame, by their places in the two lists.
    pub fn step<'t>(
        &mut self,
        kind: &'static str,
        reads: impl IntoIterator<Item = &'t Tensor>,
        writes: &[Tensor],
        need: Need,
        action: impl Fn(&Frame) -> std::result::Result<(), crate::Error> + Send + Sync + 'static,
    ) -> StepNote<'_> {
        self.program.add_step(kind, reads, writes, need, Box::new(action))
    }

    pub fn copy(&mut self, from: &Tensor, to: &Tensor) {
        if to.volume() == 0 || from.is_at(to) {
            return;
        }
        let copy = Copy::new(to.element.size(), &to.shape, &from.strides, &to.strides);
        self.step("copy", [from], &[*to], self.threads_for(copy.cycles()), move |frame| {
            copy.run(frame.context, frame.input(0), frame.output(0));
            Ok(())
        });
    }

    /// Whether anyone will read the details of its steps.
    pub fn has_names(&self) -> bool {
        self.program.has_names()
    }

    pub fn count_convolution(&mut self) {
        self.program.convolutions += 1;
    }
}

/// A tensor in whose order some axes lie together.
pub struct Grouped {
    pub tensor: Tensor,
    pub order: Axes,
    pub around: Around,
}

impl Grouped {
    /// `None` if another axis lies between them. Axes of one element may lie anywhere.
    pub fn new(tensor: Tensor, order: Axes, axes: &[usize]) -> Option<Self> {
        let is_long = |axis: &usize| tensor.shape[*axis] != 1;
        let is_chosen = |axis: &usize| axes.contains(axis);
        let first_long = order.iter().position(|axis| is_chosen(axis) && is_long(axis));
        let first = first_long.or(order.iter().position(is_chosen)).unwrap_or(0);
        let count = order[first..].iter().take_while(|axis| is_chosen(axis) || !is_long(axis)).count();
        let volume = |axes: &[usize]| axes.iter().map(|&axis| tensor.shape[axis]).product();
        let inner = &order[first + count..];
        let around = Around {
            outer: volume(&order[..first]),
            len: volume(&order[first..][..count]),
            inner: volume(inner),
        };
        (!inner.iter().any(|axis| is_chosen(axis) && is_long(axis))).then_some(Self { tensor, order, around })
    }
}
