//! Translates a model for no inputs in particular. That refuses what no run could compute, and tells what holds of the
//! outputs for every input. No side is guessed, and the graph is never run.

use super::file::{Body, Declared, Node, Slot, TensorInfo};
use super::translate::{Bound, Halt, LoopParts, Translator, branch};
use crate::graph::operators as ops;
use crate::graph::{ElementType, Graph, ModelErrorKind, Result, Shape, Side, ensure};
use std::collections::HashSet;

pub struct Survey {
    translator: Translator,
    /// The slots whose rank, at least, depends on data.
    unknown: HashSet<Slot>,
}

impl Survey {
    /// Of all that the outputs need.
    pub fn new(start: &Translator, outputs: &[Slot]) -> Result<Self> {
        let mut survey = Self { translator: start.clone(), unknown: HashSet::new() };
        survey.translator.arrive()?;
        survey.nodes(&start.file.main, outputs)?;
        Ok(survey)
    }

    pub fn graph(&self) -> &Graph {
        &self.translator.graph
    }

    pub fn into_graph(self) -> Graph {
        self.translator.graph
    }

    /// Where the survey cannot tell, the declared type and rank must do.
    pub fn describe(&mut self, slot: Slot, declared: &Declared) -> Result<TensorInfo> {
        if self.unknown.contains(&slot) {
            return declared.describe(
                declared.element.clone()?,
                vec![None; declared.sides.as_ref().map_or(0, Vec::len)],
            );
        }
        let value = self.translator.as_output(slot)?;
        declared.describe(
            self.graph().element(value),
            self.graph().shape(value).into_iter().map(Side::as_size).collect(),
        )
    }

    fn nodes(&mut self, body: &Body, outputs: &[Slot]) -> Result<()> {
        let file = self.translator.file.clone();
        for number in file.needed_nodes(body, outputs).into_iter().rev() {
            let node = &file.nodes[number];
            if node.inputs.iter().flatten().any(|slot| self.unknown.contains(slot)) {
                self.give_up(node);
                continue;
            }
            let outcome = match node.definition.name {
                "If" => self.branches(node),
                "Loop" => self.turns(node).map_err(Halt::Refused),
                _ => self.translator.call(node),
            };
            let is_stuck = std::mem::take(&mut self.translator.graph.sides.is_stuck);
            let may_be_misled = |kind| kind == ModelErrorKind::Invalid && self.translator.has_assumed_rank;
            match outcome {
                Ok(()) => {}
                Err(Halt::Refused(error)) if !is_stuck && !may_be_misled(error.kind) => {
                    return Err(error.within(&node.label));
                }
                Err(_) => self.give_up(node),
            }
        }
        Ok(())
    }

    fn give_up(&mut self, node: &Node) {
        self.translator.kept.clear();
        self.unknown.extend(node.outputs.iter().flatten());
    }

    /// The outputs of a branch or of a turn, if they are known.
    fn body(&mut self, body: &Body) -> Result<Vec<Option<Bound>>> {
        self.nodes(body, &body.outputs)?;
        body.outputs
            .iter()
            .map(|&slot| (!self.unknown.contains(&slot)).then(|| self.translator.find(slot)).transpose())
            .collect()
    }

    fn settle(&mut self, slot: Option<Slot>, bound: Option<Bound>) {
        match (slot, bound) {
            (Some(slot), Some(bound)) => _ = self.translator.bound.insert(slot, bound),
            _ => self.unknown.extend(slot),
        }
    }

    /// A value of which only the type and the shape are known.
    fn stand_in(&mut self, like: Bound, shape: Shape) -> Result<Bound> {
        let graph = &mut self.translator.graph;
        Ok(Bound { value: ops::input(graph, graph.element(like.value), shape)?, ..like })
    }

    fn any_shape(&mut self, rank: usize) -> Shape {
        (0..rank).map(|_| self.translator.graph.sides.unknown()).collect()
    }

    fn branches(&mut self, node: &Node) -> std::result::Result<(), Halt> {
        let outputs = match self.translator.branch_of(node)? {
            Some(taken) => self.body(taken)?,
            None => match [self.body(branch(node, true)?), self.body(branch(node, false)?)] {
                [Ok(first), Ok(second)] => first
                    .into_iter()
                    .zip(second)
                    .map(|(a, b)| self.either(a.zip(b)))
                    .collect::<Result<_>>()?,
                // No run takes a branch that does not suit its operands.
                [Ok(only), Err(error)] | [Err(error), Ok(only)] if error.kind == ModelErrorKind::Invalid => {
                    only
                }
                [Err(error), _] | [_, Err(error)] => return Err(error.into()),
            },
        };
        node.outputs.iter().zip(outputs).for_each(|(&slot, bound)| self.settle(slot, bound));
        Ok(())
    }

    /// What two branches agree on. Of two ranks the higher is that for sides above 1, as when one branch squeezes.
    fn either(&mut self, both: Option<(Bound, Bound)>) -> Result<Option<Bound>> {
        let Some((first, second)) = both else { return Ok(None) };
        let graph = &mut self.translator.graph;
        ensure!(
            graph.element(first.value) == graph.element(second.value),
            Invalid,
            "its branches give different types"
        );
        let [one, other] = [first, second].map(|bound| graph.shape(bound.value));
        let shape = if one.len() == other.len() {
            one.into_iter().zip(other).map(|(one, other)| graph.sides.choose(None, one, other)).collect()
        } else {
            self.translator.has_assumed_rank = true;
            self.any_shape(one.len().max(other.len()))
        };
        self.stand_in(first, shape).map(Some)
    }

    fn turns(&mut self, node: &Node) -> Result<()> {
        let LoopParts { body, carried } = LoopParts::new(node)?;
        for (&slot, element) in body.inputs.iter().zip([ElementType::I64, ElementType::Bool]) {
            let value = ops::input(&mut self.translator.graph, element, Vec::new())?;
            self.translator.bind(Some(slot), value, false)?;
        }
        for (&slot, &initial) in body.inputs[2..].iter().zip(&carried) {
            let initial = self.translator.find(initial)?;
            let shape = self.any_shape(self.graph().rank(initial.value));
            let any_turn = self.stand_in(initial, shape)?;
            self.settle(Some(slot), Some(any_turn));
        }
        for (index, (&slot, last)) in node.outputs.iter().zip(self.body(body)?.split_off(1)).enumerate() {
            let rank =
                last.map_or(0, |last| self.graph().rank(last.value) + usize::from(index >= carried.len()));
            let shape = self.any_shape(rank);
            let result = last.map(|last| self.stand_in(last, shape)).transpose()?;
            self.settle(slot, result);
        }
        Ok(())
    }
}
