//! Says a file's nodes to a graph, up to the end of a [stage](crate::graph::run::Stage).

use super::call::Call;
use super::file::{Body, File, Node, Slot};
use crate::graph::operators as ops;
use crate::graph::run::{Fork, Next, Repeat, Source, Stage, take_described};
use crate::graph::{
    Compiled, ElementType, Graph, ModelError, Origin, Precision, Result, Side, Value, ensure, refusal,
};
use std::collections::HashMap;
use std::sync::Arc;

/// What a slot stands for.
#[derive(Clone, Copy)]
pub struct Bound {
    pub value: Value,
    /// The file takes it for `float16`. Here it is `float32`.
    pub is_half: bool,
}

#[derive(Clone, Copy)]
enum Task {
    Node(usize),
    /// Makes a branch's output that of its node.
    Copy {
        from: Slot,
        to: Slot,
    },
}

/// What a run brings to a stage.
#[derive(Clone)]
enum Arrival {
    Inputs,
    /// The elements of this value.
    Elements(Value),
    /// Described arrays for these slots, each with whether it is half.
    Arrays(Vec<(Option<Slot>, bool)>),
}

/// Why a node was not translated.
pub enum Halt {
    /// This value must be read first.
    Wanted(Value),
    Refused(ModelError),
}

impl From<ModelError> for Halt {
    fn from(error: ModelError) -> Self {
        Self::Refused(error)
    }
}

/// A translation that has got to some point. A clone goes on from there for each kind of run.
#[derive(Clone)]
pub struct Translator {
    pub file: Arc<File>,
    pub graph: Graph,
    pub bound: HashMap<Slot, Bound>,
    /// The next is the last.
    tasks: Vec<Task>,
    outputs: Vec<Slot>,
    /// The outputs are those of a loop's turn, and not the model's.
    is_turn: bool,
    /// See [`Call::kept`].
    pub kept: Vec<Value>,
    arrival: Arrival,
    /// See [`Call::has_assumed_rank`].
    pub has_assumed_rank: bool,
}

impl Source for Translator {
    fn translate(&self, numbers: &[i64]) -> Result<Stage> {
        let mut translator = self.clone();
        translator.graph.sides.resume(numbers);
        translator.arrive()?;
        translator.finish_stage()
    }
}

impl Translator {
    /// At the start of the main graph.
    pub fn new(file: Arc<File>, precision: Precision, outputs: Vec<Slot>) -> Self {
        Self {
            tasks: file.needed_nodes(&file.main, &outputs).into_iter().map(Task::Node).collect(),
            file,
            graph: Graph::new(precision),
            bound: HashMap::new(),
            outputs,
            is_turn: false,
            kept: Vec::new(),
            arrival: Arrival::Inputs,
            has_assumed_rank: false,
        }
    }

    pub fn arrive(&mut self) -> Result<()> {
        let file = self.file.clone();
        match self.arrival.clone() {
            Arrival::Inputs => {
                for (&slot, info) in file.main.inputs.iter().zip(&file.inputs) {
                    let shape = info
                        .shape
                        .iter()
                        .map(|side| side.map_or_else(|| self.graph.sides.next_number(true), Side::from))
                        .collect();
                    let value = ops::input(&mut self.graph, info.element, shape)?;
                    self.bind(Some(slot), value, false)?;
                }
            }
            Arrival::Elements(value) => {
                let graph = &mut self.graph;
                let shape = graph
                    .shape(value)
                    .into_iter()
                    .map(|side| Ok(graph.sides.pin(side)? as usize))
                    .collect::<Result<Vec<_>>>()?;
                let words = (0..shape.iter().product()).map(|_| graph.sides.next_number(false)).collect();
                let list = ops::list(graph, graph.element(value), &shape, words)?;
                self.values().filter(|own| **own == value).for_each(|own| *own = list);
            }
            Arrival::Arrays(slots) => {
                for (slot, is_half) in slots {
                    let value = take_described(&mut self.graph)?;
                    self.bind(slot, value, is_half)?;
                }
            }
        }
        Ok(())
    }

    /// All that it refers to in the graph.
    fn values(&mut self) -> impl Iterator<Item = &mut Value> {
        self.bound.values_mut().map(|bound| &mut bound.value).chain(&mut self.kept)
    }

    pub fn bind(&mut self, slot: Option<Slot>, value: Value, is_half: bool) -> Result<Bound> {
        let bound = match self.graph.element(value) {
            ElementType::F16 => {
                Bound { value: ops::cast(&mut self.graph, value, ElementType::F32)?, is_half: true }
            }
            element => Bound { value, is_half: is_half && element == ElementType::F32 },
        };
        self.bound.extend(slot.map(|slot| (slot, bound)));
        Ok(bound)
    }

    /// A constant enters the graph when it is first used.
    pub fn find(&mut self, slot: Slot) -> Result<Bound> {
        if let Some(&bound) = self.bound.get(&slot) {
            return Ok(bound);
        }
        let number = self.file.constants[slot]
            .ok_or_else(|| refusal!(Unsupported, "it uses an optional output that is not supported"))?;
        let value = self.file.tensors[number].add_to(&mut self.graph)?;
        self.bind(Some(slot), value, false)
    }

    /// In the type that the file gives it.
    pub fn as_output(&mut self, slot: Slot) -> Result<Value> {
        let Bound { value, is_half } = self.find(slot)?;
        if is_half { ops::cast(&mut self.graph, value, ElementType::F16) } else { Ok(value) }
    }

    /// Any node but those of control flow.
    pub fn call(&mut self, node: &Node) -> std::result::Result<(), Halt> {
        let inputs = node
            .inputs
            .iter()
            .map(|slot| slot.map(|slot| self.find(slot)).transpose())
            .collect::<Result<Vec<_>>>()?;
        let first_floats = inputs.iter().flatten().find(|input| self.graph.element(input.value).is_float());
        let mut call = Call {
            gives_halves: first_floats.is_some_and(|input| input.is_half),
            graph: &mut self.graph,
            file: &self.file,
            node,
            inputs: inputs.iter().map(|input| input.map(|input| input.value)).collect(),
            are_halves: inputs.iter().map(|input| input.is_some_and(|input| input.is_half)).collect(),
            more_outputs: Vec::new(),
            wanted: None,
            kept: &mut self.kept,
            has_assumed_rank: false,
        };
        let first = (node.definition.translate)(&mut call)
            .map_err(|error| call.wanted.map_or(Halt::Refused(error), Halt::Wanted))?;
        let Call { more_outputs, gives_halves, has_assumed_rank, .. } = call;
        self.has_assumed_rank |= has_assumed_rank;
        self.kept.clear();
        for (&slot, value) in node.outputs.iter().zip([first].into_iter().chain(more_outputs)) {
            self.bind(slot, value, gives_halves)?;
        }
        Ok(())
    }

    fn finish_stage(mut self) -> Result<Stage> {
        let file = self.file.clone();
        while let Some(task) = self.tasks.pop() {
            let node = match task {
                Task::Node(number) => &file.nodes[number],
                Task::Copy { from, to } => {
                    let bound = self.find(from)?;
                    self.bound.insert(to, bound);
                    continue;
                }
            };
            let outcome = match node.definition.name {
                "Loop" => return self.end_at_loop(node).map_err(|error| error.within(&node.label)),
                "If" => self.enter_branch(node),
                _ => self.call(node),
            };
            match outcome {
                Ok(()) => {}
                Err(Halt::Refused(error)) => return Err(error.within(&node.label)),
                Err(Halt::Wanted(value)) => {
                    self.tasks.push(task);
                    return self.end_at_read(value);
                }
            }
        }
        let outputs = self.final_values()?;
        Ok(Stage { compiled: Compiled::new(self.graph, &outputs, &[])?, next: Next::Finish })
    }

    fn final_values(&mut self) -> Result<Vec<Value>> {
        let slots = self.outputs.clone();
        if !self.is_turn {
            return slots.into_iter().map(|slot| self.as_output(slot)).collect();
        }
        let mut values =
            slots.into_iter().map(|slot| Ok(self.find(slot)?.value)).collect::<Result<Vec<_>>>()?;
        values[0] = self.scalar(values[0], ElementType::Bool)?;
        Ok(values)
    }

    fn scalar(&mut self, value: Value, element: ElementType) -> Result<Value> {
        ensure!(self.graph.element(value) == element, Invalid, "its count or its condition is not {element}");
        ops::reshape(&mut self.graph, value, &[])
    }

    /// The branch that an `If` takes. Only a survey may not know.
    pub fn branch_of<'a>(&mut self, node: &'a Node) -> std::result::Result<Option<&'a Body>, Halt> {
        let slot = node
            .inputs
            .first()
            .copied()
            .flatten()
            .ok_or_else(|| refusal!(Invalid, "its condition is missing"))?;
        let condition = self.find(slot)?.value;
        let words = ops::setting(&mut self.graph, condition)?.ok_or(Halt::Wanted(condition))?;
        let (&[word], ElementType::Bool) = (&words[..], self.graph.element(condition)) else {
            return Err(refusal!(Invalid, "its condition is not one truth value").into());
        };
        let is_false = self.graph.sides.are_equal(word, Side::ZERO);
        Ok(is_false.map(|is_false| branch(node, !is_false)).transpose()?)
    }

    /// The branch is translated in the node's place, so it is fused with what lies around it.
    fn enter_branch(&mut self, node: &Node) -> std::result::Result<(), Halt> {
        let body = self.branch_of(node)?.expect("this is no survey");
        let copies = body
            .outputs
            .iter()
            .zip(&node.outputs)
            .filter_map(|(&from, &to)| Some(Task::Copy { from, to: to? }));
        self.tasks.extend(copies);
        self.tasks.extend(self.file.needed_nodes(body, &body.outputs).into_iter().map(Task::Node));
        Ok(())
    }

    /// Ends the stage with `first` as its first outputs. What is still needed and follows from data becomes an output too,
    /// and an input of what follows. Gives the stage's graph, and the inputs that stand for `first`.
    fn cut(&mut self, first: Vec<Value>, also_needed: &[Slot]) -> Result<(Compiled, Vec<Value>)> {
        let mut needed: Vec<Slot> = [&self.outputs, also_needed].concat();
        for task in &self.tasks {
            match *task {
                Task::Node(number) => needed.extend(self.file.nodes[number].reads()),
                Task::Copy { from, .. } => needed.push(from),
            }
        }
        self.bound = needed.into_iter().filter_map(|slot| Some((slot, *self.bound.get(&slot)?))).collect();
        let mut live: Vec<Value> = self.values().map(|value| *value).collect();
        // If only inputs are read, nothing need run yet, and a branch that is not taken costs nothing.
        let must_run = first.iter().any(|&value| self.graph.operator::<ops::Input>(value).is_none());
        live.retain(|&value| {
            must_run
                && self.graph.origin(value) == Origin::Data
                && self.graph.operator::<ops::Input>(value).is_none()
                && !first.contains(&value)
        });
        live.sort_unstable();
        live.dedup();
        let outputs = [&first[..], &live].concat();
        let compiled = Compiled::new(self.graph.clone(), &outputs, &[])?;
        let mut successors = HashMap::new();
        for &output in &outputs {
            let shape = self.graph.shape(output);
            let element = self.graph.element(output);
            successors.insert(output, ops::input(&mut self.graph, element, shape)?);
        }
        let mut roots: Vec<Value> = first.iter().map(|value| successors[value]).collect();
        roots.extend(self.values().map(|value| successors.get(value).copied().unwrap_or(*value)));
        let mut roots = self.graph.prune(&roots);
        self.values().zip(roots.split_off(first.len())).for_each(|(value, root)| *value = root);
        Ok((compiled, roots))
    }

    fn end_at_read(mut self, value: Value) -> Result<Stage> {
        let (compiled, inputs) = self.cut(vec![value], &[])?;
        Ok(Stage {
            compiled,
            next: Next::Read(Fork::new(Self { arrival: Arrival::Elements(inputs[0]), ..self })),
        })
    }

    fn end_at_loop(mut self, node: &Node) -> Result<Stage> {
        let parts = LoopParts::new(node)?;
        let mut control = |index: usize, element: ElementType, default: i64| match node.inputs[index] {
            Some(slot) => self.find(slot).and_then(|bound| self.scalar(bound.value, element)),
            None => ops::list(&mut self.graph, element, &[], vec![Side::Fixed(default)]),
        };
        let mut first = vec![control(0, ElementType::I64, i64::MAX)?, control(1, ElementType::Bool, 1)?];
        let carried = parts.carried.iter().map(|&slot| self.find(slot)).collect::<Result<Vec<_>>>()?;
        first.extend(carried.iter().map(|bound| bound.value));
        let (compiled, _) = self.cut(first, &node.captured)?;

        let collected = &parts.body.declared[1 + carried.len()..];
        let carried_halves = || carried.iter().map(|bound| bound.is_half);
        let collected_halves = collected.iter().map(|declared| declared.element == Ok(ElementType::F16));
        let given =
            parts.body.inputs.iter().copied().map(Some).zip([false; 2].into_iter().chain(carried_halves()));
        let results = node
            .outputs
            .iter()
            .copied()
            .chain(std::iter::repeat(None))
            .zip(carried_halves().chain(collected_halves));
        let turn = Self {
            tasks: self
                .file
                .needed_nodes(parts.body, &parts.body.outputs)
                .into_iter()
                .map(Task::Node)
                .collect(),
            outputs: parts.body.outputs.clone(),
            is_turn: true,
            arrival: Arrival::Arrays(given.collect()),
            ..self.clone()
        };
        let empty = |declared: &super::file::Declared| {
            let sides = declared.shape().unwrap_or_default().into_iter().map(|side| side.unwrap_or(0));
            (declared.element.clone().unwrap_or(ElementType::F32), [0].into_iter().chain(sides).collect())
        };
        let repeat = Repeat {
            carried: carried.len(),
            empty_collections: collected.iter().map(empty).collect(),
            body: Fork::new(turn),
            after: Fork::new(Self { arrival: Arrival::Arrays(results.collect()), ..self }),
        };
        Ok(Stage { compiled, next: Next::Loop(repeat) })
    }
}

pub fn branch(node: &Node, condition: bool) -> Result<&Body> {
    let body = node.body(if condition { "then_branch" } else { "else_branch" })?;
    ensure!(
        body.inputs.is_empty() && body.outputs.len() == node.outputs.len(),
        Invalid,
        "a branch does not suit it"
    );
    Ok(body)
}

/// A `Loop` whose lists suit one another. Its first two inputs are the most turns and the condition, and those of its
/// body the turn's number and the condition.
pub struct LoopParts<'a> {
    pub body: &'a Body,
    pub carried: Vec<Slot>,
}

impl<'a> LoopParts<'a> {
    pub fn new(node: &'a Node) -> Result<Self> {
        let body = node.body("body")?;
        let carried: Vec<Slot> = node.inputs.iter().skip(2).flatten().copied().collect();
        let has_inputs = node.inputs.len() == 2 + carried.len() && body.inputs.len() == node.inputs.len();
        ensure!(
            has_inputs && body.outputs.len() > carried.len().max(node.outputs.len()),
            Invalid,
            "its body does not suit it"
        );
        Ok(Self { body, carried })
    }
}
