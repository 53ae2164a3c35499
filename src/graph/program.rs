//! A compiled graph: steps, and the addresses that they work on.

use super::store::Shared;
use super::{ElementType, Elements, Input, Output, Result, ensure, refusal};
use crate::Error;
use crate::runtime::{Context, Floats, MAX_CACHED_FLOATS, Need, Scratch, log, now, settings};
use crate::simd::{Dst, Src};
use std::sync::Arc;

pub enum Buffer {
    /// Some words of the run's own memory. They get their start when memory is placed.
    Arena {
        start: usize,
        len: usize,
    },
    Input(usize),
    Output(usize),
    Constant(Arc<Floats>),
}

/// Some words of a buffer.
#[derive(Clone, Copy, PartialEq)]
pub struct Place {
    pub buffer: usize,
    pub offset: usize,
    pub len: usize,
}

pub type Action = Box<dyn Fn(&Operands) -> std::result::Result<(), Error> + Send + Sync>;

pub struct Step {
    /// For the log.
    pub name: String,
    pub reads: Vec<Place>,
    pub writes: Place,
    /// The operands whose memory the result may take over.
    pub may_replace: Vec<usize>,
    pub need: Need,
    pub action: Action,
}

/// One of the caller's tensors.
pub struct Port {
    pub element: ElementType,
    pub len: usize,
    /// Where its words lie, unless the steps use it as it is.
    pub converted: Option<Place>,
}

pub type Inputs<'a> = &'a (dyn Fn(usize) -> Elements<'a, false> + Sync);
pub type Outputs<'a> = &'a (dyn Fn(usize) -> Elements<'a, true> + Sync);

/// It never changes, so threads may run it at once, each in an arena of its own.
#[derive(Default)]
pub struct Program {
    pub(super) steps: Vec<Step>,
    pub(super) buffers: Vec<Buffer>,
    /// An input that nothing reads has none.
    pub(super) inputs: Vec<Option<Port>>,
    pub(super) outputs: Vec<Port>,
    pub(super) shared: Vec<Shared>,
    /// The steps' scratch memory follows the buffers.
    pub(super) scratch_start: usize,
    pub(super) arena_len: usize,
    pub(super) convolutions: usize,
}

#[derive(Clone, Copy)]
struct Memory<'a> {
    buffers: &'a [Buffer],
    arena: Dst<'a>,
    inputs: Inputs<'a>,
    outputs: Outputs<'a>,
}

impl<'a> Memory<'a> {
    fn written(&self, place: Place) -> Dst<'a> {
        let whole = match self.buffers[place.buffer] {
            Buffer::Arena { start, len } => self.arena.part(start, len),
            Buffer::Output(number) => match (self.outputs)(number) {
                Elements::F32(floats) => floats,
                _ => unreachable!("other types are converted"),
            },
            _ => unreachable!("inputs and constants are only read"),
        };
        whole.part(place.offset, place.len)
    }

    fn read(&self, place: Place) -> Src<'a> {
        match &self.buffers[place.buffer] {
            Buffer::Constant(words) => words.src().part(place.offset, place.len),
            Buffer::Input(number) => match (self.inputs)(*number) {
                Elements::F32(floats) => floats.part(place.offset, place.len),
                _ => unreachable!("other types are converted"),
            },
            _ => self.written(place).src(),
        }
    }
}

/// What a step works on.
pub struct Operands<'step, 'a> {
    pub context: &'step Context<'step>,
    pub result: Dst<'a>,
    pub workspace: Dst<'a>,
    reads: &'step [Place],
    memory: Memory<'a>,
}

impl<'a> Operands<'_, 'a> {
    pub fn input(&self, index: usize) -> Src<'a> {
        self.memory.read(self.reads[index])
    }

    pub fn input_count(&self) -> usize {
        self.reads.len()
    }
}

impl Program {
    /// The floats of memory that a run works in.
    pub fn arena_len(&self) -> usize {
        self.arena_len
    }

    /// The type and the elements of each input, or `None` if it is not read.
    pub fn input_ports(&self) -> impl Iterator<Item = Option<(ElementType, usize)>> {
        self.inputs.iter().map(|port| port.as_ref().map(|port| (port.element, port.len)))
    }

    pub fn output_ports(&self) -> impl Iterator<Item = (ElementType, usize)> {
        self.outputs.iter().map(|port| (port.element, port.len))
    }

    pub fn convolutions(&self) -> usize {
        self.convolutions
    }

    /// Each step's operator, shape and method.
    pub fn step_names(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().map(|step| &*step.name)
    }

    /// Runs in memory from the library's cache, if that would keep so much. `seconds` is empty, or receives each step's time.
    pub fn run(
        &self,
        context: &Context,
        inputs: &[Input],
        outputs: &mut [Output],
        seconds: &mut [f64],
    ) -> Result<()> {
        if self.arena_len > MAX_CACHED_FLOATS {
            return self.run_in(
                context,
                Dst::new(&mut Floats::zeroed(self.arena_len)?),
                inputs,
                outputs,
                seconds,
            );
        }
        let arena = Scratch::new(Need::default().sharing::<f32>(self.arena_len), None)?;
        self.run_in(context, arena.shared(), inputs, outputs, seconds)
    }

    pub(crate) fn run_in(
        &self,
        context: &Context,
        arena: Dst,
        inputs: &[Input],
        outputs: &mut [Output],
        seconds: &mut [f64],
    ) -> Result<()> {
        let counts = [self.inputs.len(), self.outputs.len()];
        ensure!(
            [inputs.len(), outputs.len()] == counts,
            Argument,
            "it has {} inputs and {} outputs",
            counts[0],
            counts[1]
        );
        let outputs = &*outputs;
        self.run_on(context, arena, &|number| inputs[number].0, &|number| outputs[number].0, seconds)
    }

    pub(crate) fn run_on<'a>(
        &'a self,
        context: &Context,
        arena: Dst<'a>,
        inputs: Inputs<'a>,
        outputs: Outputs<'a>,
        seconds: &mut [f64],
    ) -> Result<()> {
        let used_inputs =
            || self.inputs.iter().enumerate().filter_map(|(number, port)| Some((number, port.as_ref()?)));
        let given =
            used_inputs().map(|(number, port)| ("input", number, port, inputs(number).element_and_len()));
        let wanted = self
            .outputs
            .iter()
            .enumerate()
            .map(|(number, port)| ("output", number, port, outputs(number).element_and_len()));
        for (role, number, &Port { element, len, .. }, found) in given.chain(wanted) {
            ensure!(
                found == (element, len),
                Argument,
                "{role} {number} has {} of {}, and not {len} of {element}",
                found.1,
                found.0
            );
        }
        let (memory, seconds) =
            (Memory { buffers: &self.buffers, arena, inputs, outputs }, Dst::new(seconds));
        for (number, port) in used_inputs() {
            port.converted.inspect(|&place| inputs(number).import(memory.written(place)));
        }
        let shared_steps = self.steps.iter().filter(|step| step.need.workers > 1).count();
        context.as_team(shared_steps > 1, &|context| self.run_steps(context, memory, seconds))?;
        for (number, port) in self.outputs.iter().enumerate() {
            port.converted.inspect(|&place| outputs(number).export(memory.read(place)));
        }
        Ok(())
    }

    fn run_steps(&self, context: &Context, memory: Memory, seconds: Dst<f64>) -> Result<()> {
        let (is_verbose, workspace) = (settings().verbose, memory.arena.skip(self.scratch_start));
        for (index, step) in self.steps.iter().enumerate() {
            let start = (is_verbose || index < seconds.len()).then(now).flatten();
            let operands = Operands {
                context,
                result: memory.written(step.writes),
                workspace,
                reads: &step.reads,
                memory,
            };
            (step.action)(&operands).map_err(|error| match error {
                Error::Argument(reason) => refusal!(Argument, "{reason}, in the step {}", step.name),
                error => error.into(),
            })?;
            let time = start.map_or(0.0, |start| start.elapsed().as_secs_f64());
            if index < seconds.len() {
                seconds.set(index, time);
            }
            if is_verbose {
                log(format_args!("step {index} {} time={:.1}us", step.name, time * 1e6));
            }
        }
        Ok(())
    }
}
