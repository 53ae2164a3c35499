//! A graph that has been planned for one size: steps, and the addresses that they work on.

use super::{Input, Output};
use crate::Error;
use crate::graph::plan::tensor::{Axes, Tensor};
use crate::graph::{ElementType, Result, ensure, refusal};
use crate::runtime::{Bytes, Context, MAX_CACHED_FLOATS, Need, Scratch, log, now, settings};
use crate::simd::{Dst, Src};
use bytemuck::Pod;
use std::fmt::{Arguments, Write};
use std::ops::Range;
use std::sync::Arc;

pub enum Buffer {
    /// Some bytes of the run's own memory. They get their start when memory is placed.
    Arena {
        start: usize,
        len: usize,
    },
    Input(usize),
    Output(usize),
    Constant(Arc<Bytes>),
}

/// Some bytes of a buffer.
#[derive(Clone, Copy)]
pub struct Place {
    pub buffer: usize,
    pub offset: usize,
    pub len: usize,
}

type Action = Box<dyn Fn(&Frame) -> std::result::Result<(), Error> + Send + Sync>;

pub struct Step {
    kind: &'static str,
    /// Among the program's. What it reads comes first, and then what it writes.
    places: Range<usize>,
    pub read_count: usize,
    /// A bit for each operand whose memory the result may take over.
    replaceable: u32,
    pub need: Need,
    action: Action,
}

/// Says more of the step that has just been added.
pub struct StepNote<'a> {
    step: &'a mut Step,
    name: Option<&'a mut Name>,
}

/// What a step is, for a profile and for the log.
struct Name {
    text: String,
    result: Axes,
}

impl StepNote<'_> {
    /// It is only formatted if the program has names.
    pub fn detail(&mut self, detail: Arguments) -> &mut Self {
        if let Some(name) = &mut self.name {
            let _ = write!(name.text, " {detail}");
        }
        self
    }

    /// The step reads each element of this operand just before it writes the same one of its result.
    pub fn may_replace(&mut self, operand: usize) -> &mut Self {
        self.step.replaceable |= 1 << operand;
        self
    }
}

/// One of the caller's tensors.
#[derive(Clone, Copy)]
pub struct Port {
    pub element: ElementType,
    pub shape: Axes,
    /// The elements from its first to its last.
    pub len: usize,
}

impl Port {
    pub fn bytes(&self) -> usize {
        self.len * self.element.size()
    }

    fn require(&self, role: &str, number: usize, element: ElementType, bytes: usize) -> Result<()> {
        ensure!(
            element.serves_as(self.element) && bytes == self.bytes(),
            Argument,
            "{role} {number} has {} of {element}, and not {} of {}",
            bytes / element.size(),
            self.len,
            self.element
        );
        Ok(())
    }
}

/// It never changes, so threads may run it at once, each in an arena of its own.
#[derive(Default)]
pub struct Program {
    pub(in crate::graph) steps: Vec<Step>,
    places: Vec<Place>,
    names: Option<Vec<Name>>,
    pub(in crate::graph) buffers: Vec<Buffer>,
    /// An input that nothing reads has none.
    pub inputs: Vec<Option<Port>>,
    pub outputs: Vec<Port>,
    /// The steps' scratch memory follows the buffers.
    pub(in crate::graph) scratch_start: usize,
    /// The bytes that a run works in.
    pub arena_len: usize,
    pub convolutions: usize,
}

/// What follows a run from step to step.
#[derive(Clone, Copy, Default)]
pub struct Watch<'a> {
    /// Receives each step's time.
    pub seconds: Option<Dst<'a, f64>>,
    pub is_cancelled: Option<&'a (dyn Fn() -> bool + Sync)>,
}

impl Watch<'_> {
    pub fn go_on(&self) -> Result<()> {
        ensure!(
            !self.is_cancelled.is_some_and(|is_cancelled| is_cancelled()),
            Cancelled,
            "the run was cancelled"
        );
        Ok(())
    }
}

/// Gives the caller's tensor with this number.
type Ports<'a, Bytes> = &'a (dyn Fn(usize) -> Bytes + Sync);

#[derive(Clone, Copy)]
struct Memory<'a> {
    buffers: &'a [Buffer],
    arena: Dst<'a, u8>,
    inputs: Ports<'a, Src<'a, u8>>,
    outputs: Ports<'a, Dst<'a, u8>>,
}

impl<'a> Memory<'a> {
    fn written(&self, place: Place) -> Dst<'a, u8> {
        let whole = match self.buffers[place.buffer] {
            Buffer::Arena { start, len } => self.arena.part(start, len),
            Buffer::Output(number) => (self.outputs)(number),
            _ => unreachable!("inputs and constants are only read"),
        };
        whole.part(place.offset, place.len)
    }

    fn read(&self, place: Place) -> Src<'a, u8> {
        match &self.buffers[place.buffer] {
            Buffer::Constant(bytes) => bytes.src().part(place.offset, place.len),
            Buffer::Input(number) => (self.inputs)(*number).part(place.offset, place.len),
            _ => self.written(place).src(),
        }
    }
}

/// What a step works on.
pub struct Frame<'step, 'a> {
    pub context: &'step Context<'step>,
    pub workspace: Dst<'a>,
    reads: &'step [Place],
    writes: &'step [Place],
    memory: &'step Memory<'a>,
}

impl<'a> Frame<'_, 'a> {
    /// From its first element to its last.
    pub fn input<T: Pod>(&self, index: usize) -> Src<'a, T> {
        self.memory.read(self.reads[index]).cast()
    }

    pub fn input_count(&self) -> usize {
        self.reads.len()
    }

    pub fn output<T: Pod>(&self, index: usize) -> Dst<'a, T> {
        self.memory.written(self.writes[index]).cast()
    }
}

fn place_of(tensor: &Tensor) -> Place {
    let size = tensor.element.size();
    let len = tensor.extent() * size;
    Place { buffer: tensor.buffer, offset: if len > 0 { tensor.offset * size } else { 0 }, len }
}

impl Program {
    pub(in crate::graph) fn new(input_count: usize, has_names: bool) -> Self {
        Self {
            inputs: vec![None; input_count],
            names: (has_names || settings().verbose).then(Vec::new),
            ..Self::default()
        }
    }

    pub(in crate::graph) fn add_step<'t>(
        &mut self,
        kind: &'static str,
        reads: impl IntoIterator<Item = &'t Tensor>,
        writes: &[Tensor],
        need: Need,
        action: Action,
    ) -> StepNote<'_> {
        let first = self.places.len();
        self.places.extend(reads.into_iter().map(place_of));
        let read_count = self.places.len() - first;
        self.places.extend(writes.iter().map(place_of));
        self.steps.push(Step {
            kind,
            places: first..self.places.len(),
            read_count,
            replaceable: 0,
            need,
            action,
        });
        let name = self.names.as_mut().and_then(|names| {
            names.push(Name { text: kind.into(), result: writes[0].shape });
            names.last_mut()
        });
        StepNote { step: self.steps.last_mut().expect("it has just been pushed"), name }
    }

    pub(in crate::graph) fn places_of(&self, step: &Step) -> &[Place] {
        &self.places[step.places.clone()]
    }

    pub(in crate::graph) fn replaceable_by(&self, step: &Step) -> impl Iterator<Item = &Place> {
        let reads = self.places_of(step)[..step.read_count].iter().zip(0..u32::BITS);
        reads.filter(|(_, operand)| step.replaceable >> operand & 1 == 1).map(|(place, _)| place)
    }

    pub(in crate::graph) fn has_names(&self) -> bool {
        self.names.is_some()
    }

    fn step_name(&self, index: usize) -> String {
        let name = self.names.as_ref().map(|names| &names[index]);
        let Step { kind, need, .. } = &self.steps[index];
        let threads = if need.workers > 1 { format!(" threads={}", need.workers) } else { String::new() };
        name.map_or(kind.to_string(), |name| format!("{}{threads} -> {:?}", name.text, &name.result[..]))
    }

    /// Each step's operator, method, threads and shape.
    pub fn step_names(&self) -> impl ExactSizeIterator<Item = String> {
        (0..self.steps.len()).map(|index| self.step_name(index))
    }

    /// Runs in memory from the library's cache, if that would keep so much.
    pub fn run(&self, context: &Context, inputs: &[Input], outputs: &mut [Output]) -> Result<()> {
        if self.arena_len > MAX_CACHED_FLOATS * size_of::<f32>() {
            return self.run_in(
                context,
                Dst::new(&mut Bytes::zeroed(self.arena_len)?),
                inputs,
                outputs,
                Watch::default(),
            );
        }
        let arena = Scratch::new(Need::default().sharing::<u8>(self.arena_len), None)?;
        self.run_in(context, arena.shared().cast(), inputs, outputs, Watch::default())
    }

    /// Checks the caller's tensors first.
    pub(crate) fn run_in(
        &self,
        context: &Context,
        arena: Dst<u8>,
        inputs: &[Input],
        outputs: &mut [Output],
        watch: Watch,
    ) -> Result<()> {
        let miscounted =
            || refusal!(Argument, "it has {} inputs and {} outputs", self.inputs.len(), self.outputs.len());
        if outputs.len() != self.outputs.len() || inputs.len() > self.inputs.len() {
            return Err(miscounted());
        }
        for (number, port) in self.inputs.iter().enumerate() {
            let Some(port) = port else { continue };
            let input = inputs.get(number).ok_or_else(miscounted)?;
            port.require("input", number, input.element, input.bytes.len())?;
        }
        for (number, (port, output)) in self.outputs.iter().zip(&*outputs).enumerate() {
            port.require("output", number, output.element, output.bytes.len())?;
        }
        let outputs = &*outputs;
        self.run_on(
            context,
            arena,
            &|number| Src::new(inputs[number].bytes),
            &|number| outputs[number].bytes,
            watch,
        )
    }

    /// The tensors suit the ports.
    pub(crate) fn run_on<'a>(
        &'a self,
        context: &Context,
        arena: Dst<'a, u8>,
        inputs: Ports<'a, Src<'a, u8>>,
        outputs: Ports<'a, Dst<'a, u8>>,
        watch: Watch,
    ) -> Result<()> {
        let memory = Memory { buffers: &self.buffers, arena, inputs, outputs };
        let shared_steps = self.steps.iter().filter(|step| step.need.workers > 1).take(2).count();
        context.as_team(shared_steps > 1, &|context| self.run_steps(context, &memory, watch))
    }

    fn run_steps(&self, context: &Context, memory: &Memory, watch: Watch) -> Result<()> {
        let is_verbose = settings().verbose;
        let workspace = memory.arena.skip(self.scratch_start).cast();
        for (index, step) in self.steps.iter().enumerate() {
            let start = (is_verbose || watch.seconds.is_some()).then(now).flatten();
            let (reads, writes) = self.places_of(step).split_at(step.read_count);
            (step.action)(&Frame { context, workspace, reads, writes, memory }).map_err(
                |error| match error {
                    Error::Argument(reason) => {
                        refusal!(Argument, "{reason}, in the step {}", self.step_name(index))
                    }
                    error => error.into(),
                },
            )?;
            let time = start.map_or(0.0, |start| start.elapsed().as_secs_f64());
            watch.seconds.inspect(|seconds| seconds.set(index, time));
            if is_verbose {
                log(format_args!("step {index} {} time={:.1}us", self.step_name(index), time * 1e6));
            }
            watch.go_on()?;
        }
        Ok(())
    }
}
