"""Run alone in the target's interpreter: says how its torch was built."""

import json
import sysconfig

import torch


def features() -> dict[str, list[str]]:
    """For each library, the defines that its abilities show to have been set."""
    native, distributed = torch._C, torch.distributed.is_available()
    shared = {
        "USE_DISTRIBUTED": distributed,
        "USE_C10D_GLOO": distributed and torch.distributed.is_gloo_available(),
        "USE_C10D_MPI": distributed and torch.distributed.is_mpi_available(),
        "USE_RPC": hasattr(native, "_rpc_init"),
        "USE_TENSORPIPE": hasattr(getattr(native, "_distributed_rpc", None), "TensorPipeAgent"),
    }
    bindings = {
        "BUILD_ONEDNN_GRAPH": hasattr(native, "_jit_llga_enabled") and native._has_mkldnn,
        "USE_C10D": distributed,
        "USE_C10D_NCCL": distributed and torch.distributed.is_nccl_available(),
        "USE_CUDA": torch.version.cuda is not None,
        "USE_CUDNN": getattr(native, "_has_cudnn", False),
        "USE_CUSPARSELT": getattr(native, "_has_cusparselt", False),
        "USE_ITT": hasattr(native, "_itt"),
        "USE_NCCL": hasattr(native, "_nccl_version"),
        "USE_NUMPY": has_numpy_support(),
        "USE_ROCM": torch.version.hip is not None,
        "USE_VALGRIND": native._valgrind_supported_platform(),
        "USE_XPU": getattr(native, "_has_xpu", False),
    }
    return {
        library: [name for name, present in defines.items() if present]
        for library, defines in (("torch_cpu", shared), ("torch_python", shared | bindings))
    }


def has_numpy_support() -> bool:
    try:
        torch.empty(0).numpy()
    except RuntimeError as error:
        return "compiled without" not in str(error)
    return True


def extension_defines() -> list[str]:
    defines = ["-DTORCH_API_INCLUDE_EXTENSION_H"]
    for name in ("COMPILER_TYPE", "STDLIB", "BUILD_ABI"):
        if value := getattr(torch._C, f"_PYBIND11_{name}", None):
            defines.append(f'-DPYBIND11_{name}="{value}"')
    python_flags = (sysconfig.get_config_var("CFLAGS") or "").split()
    return defines + [flag for flag in python_flags if flag.startswith("-D")]


def main() -> None:
    answer = {
        "config": torch.__config__.show(),
        "cxx11_abi": bool(torch._C._GLIBCXX_USE_CXX11_ABI),
        "features": features(),
        "extension_defines": extension_defines(),
    }
    print(json.dumps(answer))


if __name__ == "__main__":
    main()
