// A user's extension with an operator. Its includes are few, so that it compiles fast.
#include <ATen/core/Tensor.h>
#include <ATen/ops/add.h>
#include <torch/library.h>

namespace {
at::Tensor twice(const at::Tensor& values, int64_t extra) {
  auto doubled = at::add(values, values);
  auto result = doubled.add(extra);
  return result;
}
}  // namespace
TORCH_LIBRARY(mine, m) { m.def("twice(Tensor values, int extra) -> Tensor", twice); }
