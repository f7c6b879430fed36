// Tensors in the containers that kernels keep them in.

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <ATen/ops/ones.h>

#include <map>

struct Holder {
  at::Tensor member;
};

static void hold(const at::Tensor& tensor) {
  at::TensorBase base = tensor;
  at::Tensor undefined;
  at::Tensor huge = tensor.expand({1000000, 1000, 40});
  std::optional<at::Tensor> maybe = tensor;
  std::optional<at::Tensor> nothing;
  auto owned = c10::MaybeOwned<at::Tensor>::borrowed(tensor);
  c10::IValue boxed = tensor;
  c10::Scalar scalar = 2.5;
  std::vector<at::Tensor> vector{tensor, undefined};
  c10::SmallVector<at::Tensor, 2> small{tensor};
  c10::List<at::Tensor> list({tensor});
  at::TensorList array = vector;
  at::IntArrayRef sizes = tensor.sizes();
  std::tuple<at::Tensor, int> tuple{tensor, 1};
  std::pair<at::Tensor, int> pair{tensor, 1};
  std::map<int, at::Tensor> map{{1, tensor}};
  Holder holder{tensor};
  at::Tensor later = tensor;  // stop
  std::vector<at::Tensor> later_ones = vector;
  const at::Tensor& later_reference = later;
}

extern "C" void run() {
  at::Tensor ones = at::ones({40});
  hold(ones);
  hold(ones);
}
