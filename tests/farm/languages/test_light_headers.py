"""The light headers against torch's own, on one source and CPU tensors."""

import numpy as np
import pytest
import torch
from torch.utils import cpp_extension

from farm.languages.nvidia import nvcc

SOURCE = r"""
#include <torch/extension.h>
#include <torch/csrc/autograd/python_variable.h>
using torch::Tensor;
using Numbers = std::vector<int64_t>;

Numbers facts(const Tensor& x) {
  return {x.dim(), x.ndimension(), x.numel(), x.element_size(), x.size(-1), x.stride(0),
          x.sizes()[0], x.sizes().back(), x.strides()[1], int64_t(x.sizes().size()),
          x.is_contiguous(), x.is_cuda(), x.device().is_cpu(), x.get_device(), x.defined(),
          x.dtype() == torch::kFloat32, x.scalar_type() == at::kHalf, x.sizes() == x.t().sizes(),
          Tensor().defined(), Tensor().numel(), x.mean().item<int>(),
          int(2 * x.mean().item<float>()), x.clone().zero_()._version()};
}
std::vector<Tensor> made(Tensor x) {
  const int n = 2;
  return {torch::zeros_like(x), torch::ones({n, x.size(0)}, x.options()), torch::zeros(3),
          torch::empty_like(x, torch::kLong).zero_(), at::zeros({}, x.dtype()),
          torch::ones(x.sizes(), torch::TensorOptions().dtype(torch::kBool).device(x.device())),
          torch::empty({2}, x.options().dtype(torch::kInt32)).zero_(),
          torch::zeros({1}, torch::device(torch::kCPU).dtype(torch::kFloat64)), Tensor()};
}
std::vector<Tensor> moved(Tensor x) {
  return {x.contiguous(), x.clone(), x.t().view({-1}), x.reshape({6, 1}).squeeze(1), x.sum(),
          x.mean(), x.permute({1, 0}), x.transpose(0, 1).unsqueeze(0), x.to(torch::kBFloat16),
          x.to(torch::kCPU), x.cpu().narrow(0, 1, 2), x.select(1, -1), x.clone().fill_(2.5),
          torch::empty_like(x).copy_(x.select(0, 0))};
}
void add_one(Tensor& x) {
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.scalar_type(), "add_one", ([&] {
    x.data_ptr<scalar_t>()[0] += 1;
  }));
}
float total(Tensor x) {
  return AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::ScalarType::BFloat16, x.scalar_type(), "",
    [&] { return float(x.const_data_ptr<scalar_t>()[0] + x.mutable_data_ptr<scalar_t>()[1]); });
}
PyObject* flip(PyObject*, PyObject* x) { return THPVariable_Wrap(THPVariable_Unpack(x).t()); }
PyMethodDef by_hand[] = {{"flip", flip, METH_O, nullptr}, {}};
float first(Tensor x) {
  TORCH_CHECK(x.dim() == 1, "rank ", x.dim());
  TORCH_CHECK(x.data_ptr() == x.data_ptr<float>());
  return *x.data_ptr<float>();
}
std::tuple<int, double, bool, Numbers, bool, std::string> echo(
    int a, float b, bool c, Numbers d, std::optional<Tensor> e, const std::string& f) {
  return {a, b, c, d, e.has_value(), f};
}
double ratio(std::tuple<int, double> pair) { return std::get<0>(pair) / std::get<1>(pair); }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("facts", &facts).def("made", made).def("moved", moved, "doc").def("add_one", add_one);
  m.def("first", torch::wrap_pybind_function(first), "").def("echo", echo).def("ratio", ratio);
  m.def("total", total);
  m.def("line", [](int x, double slope, int64_t at_0) { return slope * x + at_0; }, "doc",
        py::arg("x"), py::arg("slope") = 0.5, py::arg("at_0") = 3);
  PyModule_AddFunctions(m.ptr(), by_hand);
}
"""
ECHO = (1, 0.1, True, [2], None, "é")


@pytest.fixture(scope="module", params=["light", pytest.param("plain", marks=pytest.mark.slow)])
def module(request, tmp_path_factory):
    name = request.param
    folder = tmp_path_factory.mktemp(name)
    extension = nvcc.Extension(name, {"main.cpp": SOURCE}, [], [], [], [])
    nvcc.build(extension, "sm_90", folder, light=name == "light")
    return cpp_extension._import_module_from_library(name, folder, True)


@pytest.fixture
def x():
    return torch.arange(6.0, dtype=torch.float16).reshape(2, 3).t()


def assert_same(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=0, atol=0, check_stride=True)


def test_what_a_tensor_says_of_itself(module, x):
    wanted = [2, 2, 6, 2, 2, 1, 3, 2, 3, 2, 0, 0, 1, -1, 1, 0, 1, 0, 0, 0, 2, 5, 1]
    assert module.facts(x) == wanted


def test_factories_take_their_options(module, x):
    wanted = [
        torch.zeros_like(x), x.new_ones(2, 3), torch.zeros(3), torch.zeros_like(x).long(),
        x.new_zeros(()), torch.ones(3, 2).bool(), torch.zeros(2).int(), torch.zeros(1).double(),
        None,
    ]  # fmt: skip
    assert_same(module.made(x), wanted)


def test_views_copies_and_reductions(module, x):
    wanted = [
        x.contiguous(), x.clone(), x.t().view(-1), x.reshape(6), x.sum(), x.mean(), x.t(),
        x.t().unsqueeze(0), x.bfloat16(), x, x[1:], x[:, -1], torch.full_like(x, 2.5),
        torch.empty_like(x).copy_(x[0]),
    ]  # fmt: skip
    assert_same(module.moved(x), wanted)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_dispatch_writes_through_the_pointer(module, dtype):
    x = torch.zeros(3, dtype=dtype)
    assert module.add_one(x[1:]) is None
    assert x.tolist() == [0, 1, 0]


def test_a_failed_check_is_a_runtime_error(module, x):
    assert module.first(torch.nn.Parameter(torch.ones(1))) == 1
    with pytest.raises(RuntimeError, match="rank 2"):
        module.first(x)
    with pytest.raises(RuntimeError, match=r"Float.*Half"):
        module.first(x[0])
    with pytest.raises(RuntimeError, match=r"add_one.*Long"):
        module.add_one(x.long())


@pytest.mark.parametrize(
    ("place", "given", "got"),
    [
        (0, np.int64(-7), -7), (0, True, 1), (0, torch.tensor(3), 3), (1, 2, 2.0),
        (1, 0.1, float(np.float32(0.1))), (2, None, False), (2, 2, True), (3, (4, 5), [4, 5]),
        (3, torch.Size([6]), [6]), (4, torch.ones(1), True), (4, None, False), (5, "é", "é"),
    ],
)  # fmt: skip
def test_arguments_are_converted(module, place, given, got):
    assert module.echo(*ECHO[:place], given, *ECHO[place + 1 :])[place] == got


@pytest.mark.parametrize(
    ("place", "given"),
    [(0, 1.0), (0, 2**31), (0, (1, 1)), (0, None), (1, "1"), (2, []), (3, 1), (4, 1), (5, 1)],
)
def test_an_argument_of_the_wrong_type_is_refused(module, place, given):
    with pytest.raises(TypeError):
        module.echo(*ECHO[:place], given, *ECHO[place + 1 :])


def test_a_tuple_keeps_its_order_and_length(module):
    assert module.ratio([1, 4]) == 0.25
    with pytest.raises(TypeError):
        module.ratio((1, 2, 3))


def test_a_missing_argument_or_tensor_is_refused(module):
    for arguments in [(), (None,)]:
        with pytest.raises(TypeError):
            module.first(*arguments)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_dispatch_takes_further_types(module, dtype):
    assert module.total(torch.tensor([1.5, 2], dtype=dtype)) == 3.5


def test_a_lambda_takes_keywords_and_defaults(module):
    assert [module.line(4), module.line(4, 2), module.line(at_0=1, x=4)] == [5, 11, 3]
    for arguments, keywords in [((), {}), ((1,), {"x": 1}), ((1,), {"y": 1}), ((1, 2, 3, 4), {})]:
        with pytest.raises(TypeError):
            module.line(*arguments, **keywords)


def test_a_function_can_be_bound_by_hand(module, x):
    assert_same(module.flip(x), x.t())
