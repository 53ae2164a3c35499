//! Takes one run through the [stages](super::stage) of a model.

use super::memory::{Arena, Recycler};
use super::stage::describe;
use super::{Array, Fork, Input, Next, Program, Repeat, Stage, Watch};
use crate::graph::plan::tensor::Axes;
use crate::graph::{ElementType, MAX_RANK, Request, Result, Store, checked_volume, ensure};
use crate::runtime::Context;
use crate::simd::{Dst, Src};
use std::collections::HashMap;
use std::sync::Arc;

/// The programs that are kept for each fork.
const MAX_PROGRAMS: usize = 8;
/// Beyond this many forks all programs are forgotten. Those of stages that their fork has dropped would pile up.
const MAX_FORKS: usize = 4096;

/// What a runner keeps from run to run.
#[derive(Default)]
pub struct Machine {
    /// By the address of their fork. The latest comes first.
    programs: HashMap<usize, Vec<Arc<Planned>>>,
    arena: Arena,
    recycler: Recycler,
}

/// A stage's program for the runs with these numbers.
struct Planned {
    /// It keeps its address from being used again.
    _fork: Arc<Fork>,
    numbers: Vec<i64>,
    threads: usize,
    has_names: bool,
    stage: Arc<Stage>,
    program: Program,
}

/// How a run goes.
pub struct Control<'a> {
    pub context: &'a Context<'a>,
    pub store: &'a Store,
    pub is_cancelled: &'a (dyn Fn() -> bool + Sync),
    /// Receives what each step is, and how many seconds it took.
    pub profile: Option<&'a mut Vec<(String, f64)>>,
}

/// A run in progress.
struct Run<'a, 'b> {
    machine: &'a mut Machine,
    control: Control<'b>,
    inputs: &'a [Input<'a>],
    /// They follow the inputs.
    arrays: Vec<Array>,
    numbers: Vec<i64>,
}

impl Machine {
    /// The numbers are the inputs' free sides. The inputs have the types and the lengths that the model expects.
    pub fn run(
        &mut self,
        root: &Arc<Fork>,
        control: Control,
        inputs: &[Input],
        numbers: Vec<i64>,
    ) -> Result<Vec<Array>> {
        let outputs = Run { machine: self, control, inputs, arrays: Vec::new(), numbers }.finish(root);
        self.arena.end_run();
        self.recycler.end_run();
        if self.programs.len() > MAX_FORKS {
            self.programs.clear();
        }
        outputs
    }
}

impl Run<'_, '_> {
    /// Runs from a fork to the end of the model, or to that of a loop's turn.
    fn finish(&mut self, start: &Arc<Fork>) -> Result<Vec<Array>> {
        let mut fork = start.clone();
        loop {
            let planned = self.planned(&fork)?;
            let outputs = self.run_program(&planned.program)?;
            fork = match &planned.stage.next {
                Next::Finish => return Ok(outputs),
                Next::Read(next) => {
                    let element = outputs[0].element;
                    self.numbers.extend(
                        outputs[0].bytes().chunks(element.size()).map(|bytes| element.word_of(bytes)),
                    );
                    self.arrays.extend(outputs);
                    next.clone()
                }
                Next::Loop(repeat) => {
                    self.arrays.extend_from_slice(&outputs);
                    let results = self.repeat(repeat, &outputs)?;
                    self.give(results);
                    repeat.after.clone()
                }
            };
        }
    }

    fn planned(&mut self, fork: &Arc<Fork>) -> Result<Arc<Planned>> {
        let Control { context, store, .. } = self.control;
        let has_names = self.control.profile.is_some();
        let known = self.machine.programs.entry(Arc::as_ptr(fork).addr()).or_default();
        let serves = |planned: &Arc<Planned>| {
            planned.numbers == self.numbers
                && planned.threads == context.threads
                && planned.has_names >= has_names
        };
        if let Some(index) = known.iter().position(serves) {
            known[..=index].rotate_right(1);
            return Ok(known[0].clone());
        }
        known.truncate(MAX_PROGRAMS - 1);
        let (stage, sizes) = fork.select(&self.numbers)?;
        let program = stage.compiled.plan(&Request {
            context,
            store,
            sizes: &sizes,
            steady_inputs: &[],
            names_steps: has_names,
        })?;
        let numbers = self.numbers.clone();
        known.insert(
            0,
            Arc::new(Planned {
                _fork: fork.clone(),
                numbers,
                threads: context.threads,
                has_names,
                stage,
                program,
            }),
        );
        Ok(known[0].clone())
    }

    fn run_program(&mut self, program: &Program) -> Result<Vec<Array>> {
        let Machine { arena, recycler, .. } = &mut *self.machine;
        let arena = Dst::new(arena.at_least(program.arena_len)?);
        let mut blocks =
            program.outputs.iter().map(|port| recycler.take(port.bytes())).collect::<Result<Vec<_>>>()?;
        let targets: Vec<Dst<u8>> = blocks
            .iter_mut()
            .map(|block| Dst::new(Arc::get_mut(block).expect("nothing else holds it")))
            .collect();
        let source = |number: usize| match number.checked_sub(self.inputs.len()) {
            Some(later) => Src::new(self.arrays[later].bytes()),
            None => Src::new(self.inputs[number].bytes),
        };
        let mut seconds = vec![0.0; if self.control.profile.is_some() { program.steps.len() } else { 0 }];
        let watch = Watch {
            seconds: self.control.profile.is_some().then(|| Dst::new(&mut seconds)),
            is_cancelled: Some(self.control.is_cancelled),
        };
        watch.go_on()?;
        program.run_on(self.control.context, arena, &source, &|number| targets[number], watch)?;
        if let Some(profile) = &mut self.control.profile {
            profile.extend(program.step_names().zip(seconds));
        }
        blocks.iter().for_each(|block| recycler.note(block));
        let array =
            |(port, memory): (&super::Port, _)| Array { element: port.element, shape: port.shape, memory };
        Ok(program.outputs.iter().zip(blocks).map(array).collect())
    }

    /// Hands described arrays to the next stage.
    fn give(&mut self, arrays: impl IntoIterator<Item = Array>) {
        for array in arrays {
            describe(&array, &mut self.numbers);
            self.arrays.push(array);
        }
    }

    fn repeat(&mut self, repeat: &Repeat, outputs: &[Array]) -> Result<Vec<Array>> {
        let most_turns = ElementType::I64.word_of(outputs[0].bytes());
        // The condition comes first.
        let mut carried = outputs[1..][..1 + repeat.carried].to_vec();
        let mut collections: Vec<Collection> = repeat.empty_collections.iter().map(Collection::new).collect();
        let array_count = self.arrays.len();
        let number_count = self.numbers.len();
        for turn in 0..most_turns {
            if carried[0].bytes() == [0] {
                break;
            }
            self.give([Array::copy_of(ElementType::I64, Axes::new(), &turn.to_le_bytes())?]);
            self.give(carried);
            carried = self.finish(&repeat.body)?;
            self.arrays.truncate(array_count);
            self.numbers.truncate(number_count);
            for (collection, array) in collections.iter_mut().zip(carried.split_off(1 + repeat.carried)) {
                collection.push(&array)?;
            }
        }
        let collected =
            collections.iter().map(|each| Ok(Array::copy_of(each.element, each.shape, &each.bytes)?));
        carried.into_iter().skip(1).map(Ok).chain(collected).collect()
    }
}

/// One value of each turn of a loop.
struct Collection {
    element: ElementType,
    /// The first side counts the turns.
    shape: Axes,
    bytes: Vec<u8>,
}

impl Collection {
    fn new((element, shape): &(ElementType, Vec<usize>)) -> Self {
        Self { element: *element, shape: shape.iter().copied().take(MAX_RANK).collect(), bytes: Vec::new() }
    }

    fn push(&mut self, array: &Array) -> Result<()> {
        let turns = self.shape[0];
        let is_alike = self.element == array.element && self.shape[1..] == *array.shape();
        ensure!(turns == 0 || is_alike, Invalid, "a loop collects values of different shapes");
        let shape = [&[turns + 1], array.shape()].concat();
        checked_volume(&shape)?;
        self.element = array.element;
        self.shape = shape.into_iter().collect();
        self.bytes.try_reserve(array.bytes().len()).map_err(|_| crate::Error::OutOfMemory)?;
        self.bytes.extend_from_slice(array.bytes());
        Ok(())
    }
}
