//! The steps of a recurrent layer in one direction. The products with the inputs have been done for all steps at once, so
//! a step is a product with the state, and functions on its lines. Each thread takes some sequences through all steps.

use super::matmul::{BAND_ROWS, Matmul, Matrices};
use super::quantised::{CodedOperands, CodedProduct};
use super::split::chunks;
use crate::Function;
use crate::error::{Error, require};
use crate::kernels::coded::Coded;
use crate::kernels::elementwise::Operation::{self, Add, Mul, Sub};
use crate::runtime::{Context, Need, Scratch, Subnormals, Worker};
use crate::simd::{Dst, Isa, LINE_FLOATS, Src};
use std::ops::Range;

/// The sequences that go through the steps together.
const BLOCK_SEQUENCES: usize = 8 * BAND_ROWS;

/// Each lists its gates in ONNX's order.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Cell {
    /// One gate.
    Plain,
    /// Update, reset and candidate. The reset gate multiplies the state's product, or else the state before it.
    Gru { resets_product: bool },
    /// Input, output, forget and candidate. If it `couples`, the forget gate is 1 less the input gate.
    Lstm { couples: bool },
}

impl Cell {
    pub fn gates(self) -> usize {
        match self {
            Self::Plain => 1,
            Self::Gru { .. } => 3,
            Self::Lstm { .. } => 4,
        }
    }
}

#[derive(Clone, Copy, Hash)]
pub struct Settings {
    pub cell: Cell,
    pub is_reversed: bool,
    /// Of the gates, of the candidate, and of an LSTM's output.
    pub functions: [Operation; 3],
    /// What holds the input of the first two.
    pub clip: Function,
    pub has_peepholes: bool,
}

pub struct Recurrent {
    pub settings: Settings,
    pub steps: usize,
    pub sequences: usize,
    pub width: usize,
    /// The state's product, and the candidate's if that must wait for the reset gate.
    pub products: [StateProduct; 2],
}

#[derive(Clone, Copy)]
pub enum StateProduct {
    Floats(Matmul),
    /// Its rows are dense.
    Coded(CodedProduct),
}

#[derive(Clone, Copy)]
pub enum StateWeights<'a> {
    Floats(Src<'a>),
    Coded(Coded<'a>),
}

impl StateProduct {
    fn slot_floats(&self) -> usize {
        match self {
            Self::Floats(product) => product.slot_floats(),
            Self::Coded(product) => product.slot_floats(),
        }
    }
}

pub struct Tensors<'a> {
    /// `[step][sequence][gate][width]`: the products with the inputs, and the biases.
    pub inputs: Src<'a>,
    /// For each of the products.
    pub weights: [StateWeights<'a>; 2],
    /// An LSTM's peepholes, or the bias of a GRU's candidate that the reset gate multiplies.
    pub extra: Src<'a>,
    pub lengths: Src<'a, i64>,
    /// `[step][sequence][width]`.
    pub outputs: Dst<'a>,
    /// `[sequence][width]`. They hold the first values, and receive the last.
    pub states: Dst<'a>,
    pub memories: Dst<'a>,
}

/// One sequence in one step.
struct Lines<'a> {
    isa: Isa,
    inputs: Src<'a>,
    /// The state's product, and then a spare line.
    sums: Dst<'a>,
    state: Dst<'a>,
    memory: Dst<'a>,
    extra: Src<'a>,
}

impl Recurrent {
    fn pitch(&self) -> usize {
        (self.settings.cell.gates() + 1) * self.width
    }

    fn sum_floats(&self) -> usize {
        (self.sequences.min(BLOCK_SEQUENCES) * self.pitch()).next_multiple_of(LINE_FLOATS)
    }

    pub fn need(&self, context: &Context) -> Need {
        let cycles = (self.steps * self.sequences * self.pitch()) as f64 * self.width as f64 / 8.0;
        let own = self.products[0].slot_floats().max(self.products[1].slot_floats());
        Need::slots::<f32>(self.sum_floats() + own, context.workers_for(cycles).min(self.sequences))
    }

    pub fn run(&self, context: &Context, workspace: Dst, tensors: &Tensors) -> Result<(), Error> {
        let fits = |sequence: usize| (0..=self.steps as i64).contains(&tensors.lengths.get(sequence));
        require((0..self.sequences).all(fits), Error::Argument("a sequence's length is out of range"))?;
        let need = self.need(context);
        let scratch = Scratch::within(need, workspace)?;
        let crew = context.crew(need.workers, Subnormals::Flush).with_scratch(&scratch);
        crew.run_ranges(self.sequences, 1, &|worker, sequences| {
            chunks(sequences, BLOCK_SEQUENCES)
                .for_each(|block| self.run_block(context.isa, worker, tensors, block));
        });
        Ok(())
    }

    fn run_block(&self, isa: Isa, worker: &Worker, tensors: &Tensors, block: Range<usize>) {
        let Self { width, sequences, settings, .. } = *self;
        let gates = settings.cell.gates();
        let mut slot = worker.slot;
        let sums = slot.take(self.sum_floats());
        let c_row = self.pitch();
        let multiply = |which: usize, a: Src, c: Dst| match (&self.products[which], tensors.weights[which]) {
            (StateProduct::Floats(product), StateWeights::Floats(b)) => {
                let matrices = Matrices::new(a, b, c, c_row);
                product.run_part(worker, slot, [0..block.len(), 0..product.columns], &matrices);
            }
            (StateProduct::Coded(product), StateWeights::Coded(weights)) => {
                product.run_here(
                    worker,
                    slot,
                    block.len(),
                    &CodedOperands { a, weights, c, c_row, is_streamed: false },
                );
            }
            _ => unreachable!("a product has weights of its own kind"),
        };
        for turn in 0..self.steps {
            let step = if settings.is_reversed { self.steps - 1 - turn } else { turn };
            let is_active = |sequence: &usize| (step as i64) < tensors.lengths.get(*sequence);
            let lines_of = |sequence: usize| Lines {
                isa,
                inputs: tensors.inputs.part((step * sequences + sequence) * gates * width, gates * width),
                sums: sums.part((sequence - block.start) * self.pitch(), self.pitch()),
                state: tensors.states.part(sequence * width, width),
                memory: tensors.memories.part(sequence * width, width),
                extra: tensors.extra,
            };
            let active = || block.clone().filter(is_active).map(lines_of);
            multiply(0, tensors.states.src().skip(block.start * width), sums);
            match settings.cell {
                Cell::Plain => active().for_each(|lines| lines.plain_step(&settings)),
                Cell::Lstm { couples } => active().for_each(|lines| lines.lstm_step(&settings, couples)),
                Cell::Gru { resets_product } => {
                    active().for_each(|lines| lines.gru_gates(&settings, resets_product));
                    if !resets_product {
                        multiply(1, sums.src().skip(gates * width), sums.skip(2 * width));
                    }
                    active().for_each(|lines| lines.gru_state(&settings));
                }
            }
            for sequence in block.clone() {
                let output = tensors.outputs.part((step * sequences + sequence) * width, width);
                if is_active(&sequence) {
                    output.copy_from(lines_of(sequence).state.src())
                } else {
                    output.fill(0.0)
                }
            }
        }
        for sequence in block.filter(|&sequence| tensors.lengths.get(sequence) == 0) {
            [tensors.states, tensors.memories]
                .iter()
                .for_each(|last| last.part(sequence * width, width).fill(0.0));
        }
    }
}

impl<'a> Lines<'a> {
    /// Some of the lines among the sums.
    fn gates(&self, gates: Range<usize>) -> Dst<'a> {
        self.sums.part(gates.start * self.state.len(), gates.len() * self.state.len())
    }

    /// `line = operation(line, other)`.
    fn update(&self, line: Dst, operation: Operation, other: Src) {
        operation.apply_to_floats(self.isa, [line.src(), other], line);
    }

    /// Adds the inputs to some gates, and applies a function.
    fn activate(&self, settings: &Settings, gates: Range<usize>, function: Operation) -> Dst<'a> {
        let line = self.gates(gates.clone());
        self.update(line, Add, self.inputs.skip(gates.start * self.state.len()));
        if settings.clip != Function::Identity {
            self.update(line, Operation::Function(settings.clip), line.src());
        }
        self.update(line, function, line.src());
        line
    }

    fn plain_step(&self, settings: &Settings) {
        self.state.copy_from(self.activate(settings, 0..1, settings.functions[0]).src());
    }

    fn gru_gates(&self, settings: &Settings, resets_product: bool) {
        self.activate(settings, 0..2, settings.functions[0]);
        let [reset, candidate, spare] = [1, 2, 3].map(|gate| self.gates(gate..gate + 1));
        if resets_product {
            self.update(candidate, Add, self.extra);
            self.update(candidate, Mul, reset.src());
        } else {
            Mul.apply_to_floats(self.isa, [reset.src(), self.state.src()], spare);
        }
    }

    fn gru_state(&self, settings: &Settings) {
        let candidate = self.activate(settings, 2..3, settings.functions[1]).src();
        self.update(self.state, Sub, candidate);
        self.update(self.state, Mul, self.gates(0..1).src());
        self.update(self.state, Add, candidate);
    }

    fn lstm_step(&self, settings: &Settings, couples: bool) {
        let [of_gates, of_candidate, of_output] = settings.functions;
        let [input, output, forget, spare] = [0, 1, 2, 4].map(|gate| self.gates(gate..gate + 1));
        let peep_and_activate = |gate: usize| {
            Mul.apply_to_floats(self.isa, [self.memory.src(), self.extra.skip(gate * spare.len())], spare);
            self.update(self.gates(gate..gate + 1), Add, spare.src());
            self.activate(settings, gate..gate + 1, of_gates);
        };
        if settings.has_peepholes {
            [0, 2].into_iter().for_each(peep_and_activate);
        } else {
            self.activate(settings, 0..3, of_gates);
        }
        if couples {
            forget.fill(1.0);
            self.update(forget, Sub, input.src());
        }
        self.update(input, Mul, self.activate(settings, 3..4, of_candidate).src());
        self.update(self.memory, Mul, forget.src());
        self.update(self.memory, Add, input.src());
        // The output gate sees the new memory.
        if settings.has_peepholes {
            peep_and_activate(1);
        }
        of_output.apply_to_floats(self.isa, [self.memory.src(); 2], self.state);
        self.update(self.state, Mul, output.src());
    }
}
