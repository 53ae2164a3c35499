# For -DNNPACK_SOURCE_DIR=<this folder> in a build of PyTorch or Caffe2.
include("${CMAKE_CURRENT_LIST_DIR}/nnpack-hook.cmake")
