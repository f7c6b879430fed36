"""Native frames that only pass a call along."""

import re

from torchdbg.agent.plumbing import AGENT

INTERPRETER = "interpreter"
DISPATCHER = "dispatcher"
THROW = "throw"
# The interpreter's frames lie between almost all others, and ours are not the script's.
UNMENTIONED = (INTERPRETER, AGENT)

_DISPATCHER = re.compile(
    r"""c10::(impl::|Dispatcher::|KernelFunction::|BoxedKernel::|TypedOperatorHandle::|callUnboxed)
      | at::(_ops|redispatch|autocast|native::DispatchStub)::
      | at::(\w+::)?wrapper_
      | torch::(ADInplaceOrView|autograd::VariableType)::
      | torch::autograd::(THPVariable_|dispatch_|TypeError_to_NotImplemented_|basicAutogradNotImpl)
      | torch::jit::(invokeOperatorFromPython|_get_operation_for_overload_or_packet)
      | pybind11::
      | torchdbg:: | at::RecordFunction::
    """,
    re.VERBOSE,
)
_CALL_WRAPPER = re.compile(
    r"std::(_Function_handler::|function::|__invoke|invoke$|thread::_)|c10::function_ref::"
)
_THROW = re.compile(r"__cxa_throw$|c10::detail::torch(CheckFail|InternalAssertFail)$")
# at::linear(x, w) and x.add_(y) are inline functions that enter the dispatcher.
_OPERATOR_HEADER = re.compile(
    r"/(include|aten/src)/ATen/(ops/\w+|core/TensorBody|TensorOperators)\.h$"
)


def native_fold(function: str, file: str | None) -> str | None:
    if _DISPATCHER.match(function) or _OPERATOR_HEADER.search(file or ""):
        return DISPATCHER
    if _THROW.match(function):
        return THROW
    return "call wrappers" if _CALL_WRAPPER.match(function) else None


def is_support_code(file: str) -> bool:
    """Headers of torch and the system, whose small inline functions `step` passes over."""
    return file.startswith(("/usr/include/", "/usr/lib/gcc/")) or bool(
        re.search(
            r"/torch/include/|/include/c\+\+/|/third_party/|/(c10|ATen/(core|ops))/.*\.h$", file
        )
    )
