//! Turns a rewritten graph into steps. Each operator's file has its own part; this is what they share.

use super::operators::Operator;
use super::passes::{Homes, Keys};
use super::program::{Buffer, Operands, Place, Port, Program, Step};
use super::store::Store;
use super::tensor::{Tensor, dense_strides};
use super::{ElementType, Graph, Input, Result, Settled, Value};
use crate::Error;
use crate::layers::copy::Copy;
use crate::runtime::{Context, Need};

pub struct Lowering<'a> {
    pub graph: &'a Graph,
    pub context: &'a Context<'a>,
    pub store: &'a Store,
    pub steady_inputs: &'a [Input<'a>],
    pub program: Program,
    pub tensors: Vec<Option<Tensor>>,
    pub homes: Homes,
    pub keys: Keys,
}

pub fn lower(graph: &Graph, context: &Context, store: &Store, steady_inputs: &[Input]) -> Result<Program> {
    let (tensors, homes, keys) = (vec![None; graph.nodes.len()], Homes::new(graph), Keys::new(graph));
    let mut lowering =
        Lowering { graph, context, store, steady_inputs, program: Program::default(), tensors, homes, keys };
    lowering.program.inputs.resize_with(graph.input_count, || None);
    for (number, (value, strides)) in graph.outputs.iter().enumerate() {
        let (tensor, port) = lowering.port(*value, strides, Buffer::Output(number));
        lowering.program.outputs.push(port);
        lowering.homes.outputs.push(tensor);
    }
    for (value, node) in graph.nodes.iter().enumerate() {
        let tensor = match &node.operator {
            Operator::Input { number, strides } if node.settled == Settled::InEachRun => {
                lowering.input(value, *number, strides)
            }
            _ if node.settled != Settled::InEachRun => continue,
            _ if graph.volume(value) == 0 => {
                lowering.allocate(value, &super::tensor::row_major(node.shape.len()))
            }
            operator => operator.lower(&mut lowering, value)?,
        };
        lowering.tensors[value] = Some(tensor);
    }
    for (number, (value, _)) in graph.outputs.iter().enumerate() {
        let (from, to) = (lowering.tensor(*value)?, lowering.homes.outputs[number].clone());
        lowering.copy(&from, &to);
    }
    lowering.program.place_memory()?;
    Ok(lowering.program)
}

fn place_of(tensor: &Tensor) -> Place {
    let words = tensor.element.words();
    Place { buffer: tensor.buffer, offset: tensor.offset * words, len: tensor.extent() * words }
}

impl Lowering<'_> {
    pub fn in_buffer(
        &mut self,
        buffer: Buffer,
        shape: &[usize],
        strides: Vec<usize>,
        element: ElementType,
    ) -> Tensor {
        self.program.buffers.push(buffer);
        Tensor { buffer: self.program.buffers.len() - 1, offset: 0, shape: shape.to_vec(), strides, element }
    }

    fn port(&mut self, value: Value, strides: &[usize], buffer: Buffer) -> (Tensor, Port) {
        let element = self.graph.element(value);
        let tensor = self.in_buffer(buffer, self.graph.shape(value), strides.to_vec(), element);
        let converted = (element != ElementType::F32).then(|| place_of(&tensor));
        if let Some(Place { buffer, len, .. }) = converted {
            self.program.buffers[buffer] = Buffer::Arena { start: 0, len };
        }
        let port = Port { element, len: tensor.extent(), converted };
        (tensor, port)
    }

    pub fn input(&mut self, value: Value, number: usize, strides: &[usize]) -> Tensor {
        let (tensor, port) = self.port(value, strides, Buffer::Input(number));
        self.program.inputs[number] = Some(port);
        tensor
    }

    pub fn tensor(&mut self, value: Value) -> Result<Tensor> {
        self.tensors[value].clone().map_or_else(|| self.steady_tensor(value), Ok)
    }

    /// The tensor of one of a node's inputs.
    pub fn operand(&mut self, value: Value, index: usize) -> Result<Tensor> {
        self.tensor(self.graph.nodes[value].inputs[index])
    }

    pub fn allocate(&mut self, like: Value, order: &[usize]) -> Tensor {
        let (shape, element) = (self.graph.shape(like), self.graph.element(like));
        let buffer = Buffer::Arena { start: 0, len: self.graph.volume(like) * element.words() };
        self.in_buffer(buffer, shape, dense_strides(shape, order), element)
    }

    /// Where a step should write a value: in its home if that `suits`, and else in new memory.
    pub fn result(&mut self, value: Value, order: &[usize], suits: impl Fn(&Tensor) -> bool) -> Tensor {
        self.home(value, order).filter(suits).unwrap_or_else(|| self.allocate(value, order))
    }

    pub fn dense_result(&mut self, value: Value, order: &[usize]) -> Tensor {
        self.result(value, order, |home| home.is_dense_in(order))
    }

    /// The value as it lies if that `suits`, and else a copy in this order.
    pub fn suited(
        &mut self,
        value: Value,
        order: &[usize],
        suits: impl Fn(&Tensor) -> bool,
    ) -> Result<Tensor> {
        let mut tensor = self.tensor(value)?;
        if !suits(&tensor) && self.graph.nodes[value].settled != Settled::InEachRun {
            tensor = self.folded_tensor(value)?;
        }
        if suits(&tensor) {
            return Ok(tensor);
        }
        let copy = self.allocate(value, order);
        self.copy(&tensor, &copy);
        // Later users most likely want the same.
        if tensor.distinct() == tensor.volume() && self.graph.nodes[value].settled == Settled::InEachRun {
            self.tensors[value] = Some(copy.clone());
        }
        Ok(copy)
    }

    pub fn dense(&mut self, value: Value, order: &[usize]) -> Result<Tensor> {
        self.suited(value, order, |tensor| tensor.is_dense_in(order))
    }

    /// The value as a dense `[outer][some axes][inner]`, and the order of its axes.
    pub fn around(&mut self, value: Value, axes: &[usize]) -> Result<(Tensor, Vec<usize>, [usize; 3])> {
        let (shape, mut order) = (self.graph.shape(value), self.tensor(value)?.order());
        let is_chosen = |axis: &usize| axes.contains(axis) && shape[*axis] > 1;
        let sides = |order: &[usize]| {
            let first = order
                .iter()
                .position(is_chosen)
                .or(order.iter().position(|axis| axes.contains(axis)))
                .unwrap_or(0);
            let end = order.iter().rposition(is_chosen).map_or(first, |last| last + 1);
            [&order[..first], &order[first..end], &order[end..]]
                .map(|axes| axes.iter().map(|&axis| shape[axis]).product::<usize>())
        };
        if sides(&order)[1] != axes.iter().map(|&axis| shape[axis]).product() {
            order.sort_by_key(is_chosen);
        }
        let sides = sides(&order);
        Ok((self.dense(value, &order)?, order, sides))
    }

    /// What a step of about this many cycles needs, if it has no scratch memory.
    pub fn threads_for(&self, cycles: usize) -> Need {
        Need::slots::<f32>(0, self.context.workers_for(cycles as f64))
    }

    pub fn step(
        &mut self,
        name: impl std::fmt::Display,
        reads: &[&Tensor],
        writes: &Tensor,
        need: Need,
        action: impl Fn(&Operands) -> std::result::Result<(), Error> + Send + Sync + 'static,
    ) -> &mut Step {
        let (name, reads) =
            (format!("{name} -> {:?}", writes.shape), reads.iter().map(|tensor| place_of(tensor)).collect());
        self.program.steps.push(Step {
            name,
            reads,
            writes: place_of(writes),
            may_replace: Vec::new(),
            need,
            action: Box::new(action),
        });
        self.program.steps.last_mut().expect("it has just been pushed")
    }

    pub fn copy(&mut self, from: &Tensor, to: &Tensor) {
        if to.volume() == 0 || from.is_at(to) {
            return;
        }
        let words = to.element.words();
        let strides =
            [from, to].map(|tensor| tensor.strides.iter().map(|stride| stride * words).collect::<Vec<_>>());
        let copy = Copy::new(&to.shape, &strides[0], &strides[1]);
        self.step("copy", &[from], to, self.threads_for(to.volume() / 2), move |operands| {
            (0..words).for_each(|word| {
                copy.run(operands.context, operands.input(0).skip(word), operands.result.skip(word))
            });
            Ok(())
        });
    }
}
