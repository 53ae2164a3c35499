//! Any convolution by its definition, in f64. It uses nothing of the library, and the C interface's tests share it.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Side {
    pub input: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: [usize; 2],
    pub output_padding: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub batch: usize,
    pub groups: usize,
    /// In one group.
    pub inputs: usize,
    pub outputs: usize,
    pub sides: Vec<Side>,
    pub is_transposed: bool,
    pub is_last: bool,
    pub has_last_kernel: bool,
}

impl Definition {
    /// Below 1 where the layer is invalid.
    pub fn output_side(&self, side: &Side) -> i128 {
        let wide = |value: usize| value as i128;
        let reach = (wide(side.taps) - 1).saturating_mul(wide(side.dilation)).saturating_add(1);
        let padding = wide(side.padding[0]) + wide(side.padding[1]);
        if self.is_transposed {
            let last = (wide(side.input) - 1).saturating_mul(wide(side.stride));
            last.saturating_add(reach).saturating_add(wide(side.output_padding)) - padding
        } else {
            (wide(side.input) + padding - reach).div_euclid(wide(side.stride).max(1)) + 1
        }
    }

    /// Of one channel of the input, the kernel and the output.
    fn volumes(&self) -> [usize; 3] {
        let output = |side: &Side| self.output_side(side).try_into().unwrap_or(usize::MAX);
        let volume = |len: &dyn Fn(&Side) -> usize| self.sides.iter().map(len).fold(1, usize::saturating_mul);
        [volume(&|side| side.input), volume(&|side| side.taps), volume(&output)]
    }

    /// Floats in the input, the kernel and the output, saturated.
    pub fn lens(&self) -> [usize; 3] {
        let [input, taps, output] = self.volumes();
        [
            [self.batch, self.inputs, input],
            [self.inputs, self.outputs, taps],
            [self.batch, self.outputs, output],
        ]
        .map(|sides| sides.into_iter().fold(self.groups, usize::saturating_mul))
    }

    /// The input, the tap and the output of each product of one pair of channels.
    fn meetings(&self) -> Vec<[usize; 3]> {
        self.sides.iter().fold(vec![[0; 3]], |outer, side| {
            let outputs = self.output_side(side) as usize;
            let [windows, reached] =
                if self.is_transposed { [side.input, outputs] } else { [outputs, side.input] };
            let mut all = Vec::new();
            for (&[i, k, o], tap) in
                outer.iter().flat_map(|outer| (0..side.taps).map(move |tap| (outer, tap)))
            {
                for window in 0..windows {
                    let at = window as i128 * side.stride as i128 + tap as i128 * side.dilation as i128
                        - side.padding[0] as i128;
                    if (0..reached as i128).contains(&at) {
                        let [input, output] =
                            if self.is_transposed { [window, at as usize] } else { [at as usize, window] };
                        all.push([i * side.input + input, k * side.taps + tap, o * outputs + output]);
                    }
                }
            }
            all
        })
    }

    /// The gradient of `Σ input · kernel · output` by the tensor that is `None`. By the output, that is the sums.
    pub fn sums(&self, tensors: [Option<&[f32]>; 3]) -> Vec<f64> {
        let wanted = tensors.iter().position(Option::is_none).expect("one tensor is the result");
        let [first, second] = [(wanted + 1) % 3, (wanted + 2) % 3];
        let (a, b) = (tensors[first].unwrap(), tensors[second].unwrap());
        let mut sums = vec![0.0; self.lens()[wanted]];
        let ([input, taps, output], meetings) = (self.volumes(), self.meetings());
        // Where a line of `volume` values starts, and its step.
        let line = |outer: usize, [channel, channels]: [usize; 2], volume: usize, is_last: bool| {
            if is_last {
                [outer * volume * channels + channel, channels]
            } else {
                [(outer * channels + channel) * volume, 1]
            }
        };
        for pair in 0..self.batch * self.groups * self.outputs * self.inputs {
            let (i, o) = (pair % self.inputs, pair / self.inputs % self.outputs);
            let (group, image) = (
                pair / self.inputs / self.outputs % self.groups,
                pair / self.inputs / self.outputs / self.groups,
            );
            let (from, to) = (group * self.inputs + i, group * self.outputs + o);
            let (outer, inner) =
                if self.is_transposed { (from, [o, self.outputs]) } else { (to, [i, self.inputs]) };
            let lines = [
                line(image, [from, self.groups * self.inputs], input, self.is_last),
                line(outer, inner, taps, self.has_last_kernel),
                line(image, [to, self.groups * self.outputs], output, self.is_last),
            ];
            for meeting in &meetings {
                let at = |tensor: usize| lines[tensor][0] + meeting[tensor] * lines[tensor][1];
                sums[at(wanted)] += f64::from(a[at(first)]) * f64::from(b[at(second)]);
            }
        }
        sums
    }

    /// The channel of this element of the output.
    pub fn channel_of(&self, index: usize) -> usize {
        (if self.is_last { index } else { index / self.volumes()[2] }) % (self.groups * self.outputs)
    }
}

/// The function with this number in `nnpack.h`.
pub fn function(number: usize, [a, b]: [f32; 2], x: f64) -> f64 {
    let sigmoid = 1.0 / (1.0 + (-x).exp());
    let gated = |gate: f64| if gate == 0.0 { 0.0 } else { x * gate };
    match number {
        _ if x.is_nan() => x,
        1 if x < 0.0 => gated(a.into()),
        2 => x.clamp(a.into(), b.into()),
        3 => sigmoid,
        4 => gated(sigmoid),
        5 => gated((x + 3.0).clamp(0.0, 6.0) / 6.0),
        6 => gated(normal_distribution(x)),
        _ => x,
    }
}

/// By its series in odd powers, whose terms all have one sign.
fn normal_distribution(x: f64) -> f64 {
    const SATURATED: f64 = 8.0;
    if x.abs() > SATURATED {
        return f64::from(x > 0.0);
    }
    let terms =
        (1..200).scan(x, |term, n| Some(std::mem::replace(term, *term * x * x / f64::from(2 * n + 1))));
    0.5 + terms.sum::<f64>() * (-x * x / 2.0).exp() / std::f64::consts::TAU.sqrt()
}
