"""Run alone in the target's interpreter: says how its torch was built."""

import json

import torch


def main() -> None:
    distributed = torch.distributed.is_available()
    features = {
        "USE_DISTRIBUTED": distributed,
        "USE_C10D_GLOO": distributed and torch.distributed.is_gloo_available(),
        "USE_C10D_MPI": distributed and torch.distributed.is_mpi_available(),
        "USE_RPC": hasattr(torch._C, "_rpc_init"),
        "USE_TENSORPIPE": hasattr(getattr(torch._C, "_distributed_rpc", None), "TensorPipeAgent"),
    }
    answer = {
        "config": torch.__config__.show(),
        "cxx11_abi": bool(torch._C._GLIBCXX_USE_CXX11_ABI),
        "features": [name for name, present in features.items() if present],
    }
    print(json.dumps(answer))


if __name__ == "__main__":
    main()
