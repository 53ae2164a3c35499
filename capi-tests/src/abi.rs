//! The functions of `nnpack.h`, declared as C sees them.

use nnpack::{Conv2d, Padding, Size};
use std::ffi::{c_int, c_void};

pub type In = *const f32;
pub type Out = *mut f32;

/// A pool or a profile that is left out.
#[repr(transparent)]
pub struct Null(*mut c_void);
pub const NULL: Null = Null(std::ptr::null_mut());

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Pooling2d {
    pub batch_size: usize,
    pub channels: usize,
    pub input_size: Size,
    pub input_padding: Padding,
    pub pooling_size: Size,
    pub stride: Size,
    pub kind: c_int,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Conv {
    pub struct_size: usize,
    pub rank: usize,
    pub batch_size: usize,
    pub input_channels: usize,
    pub output_channels: usize,
    pub groups: usize,
    pub input_size: [usize; 3],
    pub kernel_size: [usize; 3],
    pub stride: [usize; 3],
    pub dilation: [usize; 3],
    pub padding_before: [usize; 3],
    pub padding_after: [usize; 3],
    pub output_padding: [usize; 3],
    pub flags: u32,
    pub function: c_int,
    pub parameters: [f32; 2],
}

macro_rules! declare {
    ($($name:ident($($type:ty),*);)*) => {
        unsafe extern "C" {
            pub safe fn nnp_initialize() -> c_int;
            pub fn nnp_prepared_conv_destroy(prepared: *mut c_void);
            $(pub fn $name($(_: $type),*) -> c_int;)*
        }
    };
}

declare! {
    nnp_convolution_output(c_int, usize, usize, usize, Size, Padding, Size, In, In, In, Out,
        Out, *mut usize, c_int, In, Null, Null);
    nnp_convolution_input_gradient(c_int, usize, usize, usize, Size, Padding, Size, In, In, Out,
        Out, *mut usize, c_int, In, Null, Null);
    nnp_convolution_kernel_gradient(c_int, usize, usize, usize, Size, Padding, Size, In, In, Out,
        Out, *mut usize, c_int, In, Null, Null);
    nnp_convolution_inference(c_int, c_int, usize, usize, Size, Padding, Size, Size, In, In, In, Out,
        Out, *mut usize, c_int, In, Null, Null);
    nnp_conv2d_output(&Conv2d, c_int, In, In, In, Out, Out, *mut usize, c_int, In, Null);
    nnp_conv2d_input_gradient(&Conv2d, In, In, Out, Out, *mut usize, Null);
    nnp_conv2d_kernel_gradient(&Conv2d, In, In, Out, Out, Out, *mut usize, Null);
    nnp_conv_output(&Conv, In, In, In, In, Out, Out, *mut usize, Null);
    nnp_conv_input_gradient(&Conv, In, In, Out, Out, *mut usize, Null);
    nnp_conv_kernel_gradient(&Conv, In, In, Out, Out, Out, *mut usize, Null);
    nnp_prepared_conv_create(&Conv, In, In, &mut *mut c_void, Null);
    nnp_prepared_conv_output(*mut c_void, usize, *const usize, In, In, Out, Null);
    nnp_function_output(c_int, In, usize, In, Out, Null);
    nnp_fully_connected_output(usize, usize, usize, In, In, Out, Null, Null);
    nnp_fully_connected_inference(usize, usize, In, In, Out, Null);
    nnp_fully_connected_inference_f16f32(usize, usize, In, In, Out, Null);
    nnp_fully_connected_input_gradient(usize, usize, usize, In, In, Out, Null);
    nnp_fully_connected_kernel_gradient(usize, usize, usize, In, In, Out, Out, Null);
    nnp_max_pooling_output(usize, usize, Size, Padding, Size, Size, In, Out, Null);
    nnp_pooling2d_output(&Pooling2d, In, Out, Null);
    nnp_pooling2d_input_gradient(&Pooling2d, In, In, Out, Null);
    nnp_relu_output(usize, usize, In, Out, f32, Null);
    nnp_relu_input_gradient(usize, usize, In, In, Out, f32, Null);
    nnp_softmax_output(usize, usize, In, Out, Null);
    nnp_softmax_input_gradient(usize, usize, In, In, Out, Null);
    nnp_softmax_axis_output(usize, usize, usize, In, Out, Null);
    nnp_softmax_axis_input_gradient(usize, usize, usize, In, In, Out, Null);
    nnp_prelu_output(c_int, usize, *const usize, *const usize, In, In, Out, Null);
    nnp_prelu_gradient(c_int, usize, *const usize, *const usize, In, In, In, Out, Out, Null);
}
