"""What to try, by what went wrong."""

import re

from torchdbg.agent.nans.entries import CONSTANT, OUTSIDE, UNWRITTEN
from torchdbg.diagnose.nans.origins import Origin, Story

_GIVEN = {
    UNWRITTEN: "Write every element before it is read, or use torch.zeros in place of torch.empty.",
    CONSTANT: "Check how that number is worked out. If it is a mask or a placeholder, leave those "
    "elements out before anything sums over them.",
    OUTSIDE: "No checked operator made it. Look at what filled that tensor: the data, NumPy, a "
    "checkpoint or an extension. Drop or fill such values there, as with torch.nan_to_num.",
}
_COMPILED = (
    " The script uses torch.compile, which hides lines, and fuses operators into kernels that are "
    "not checked. The command below turns it off."
)
_GUARD = " Masking the result, as with torch.where, does not protect the gradient: guard the input."
_LOGARITHMS = ("log", "log2", "log10", "log1p", "xlogy", "logit")
_DOMAINS = {"sqrt": "0 or more", "rsqrt": "above 0", "acosh": "1 or more", "pow": "0 or more"}
_DOMAINS |= dict.fromkeys(("acos", "asin", "atanh", "erfinv"), "just inside -1 to 1")


def advice(story: Story, sinks: list[str], is_compiled: bool) -> str:
    if is_compiled and story.culprit.cause == OUTSIDE:
        return f"No checked operator made it.{_COMPILED} If that changes nothing, look at the data."
    return _remedy(story, sinks) + _COMPILED * is_compiled


def _remedy(story: Story, sinks: list[str]) -> str:
    origin = story.culprit
    if origin.cause in _GIVEN:
        return _GIVEN[origin.cause]
    if story.mask:
        return _for_mask(origin)
    has_zero_grad = bool(origin.node and len(origin.inputs) > 1 and origin.inputs[0].value == 0)
    was_masked = "gradient" in sinks and "loss" not in sinks and not origin.node
    return _for_operator(origin, sinks) + _GUARD * (has_zero_grad or was_masked)


def _for_mask(origin: Origin) -> str:
    if "softmax" in origin.base_name or "attention" in origin.base_name:
        return (
            "Leave one position open in every row, or mask with torch.finfo(dtype).min and set "
            "such rows to 0 afterwards."
        )
    if origin.base_name == "mul":
        return "0 times inf is NaN. Use masked_fill or torch.where in place of the product."
    return "Check that the mask covers no position that this operator uses, such as a target."


def _for_operator(origin: Origin, sinks: list[str]) -> str:
    name, dtype = origin.base_name, origin.subject.dtype
    values = [each.value for each in origin.inputs]
    is_nan = bool(origin.subject.counts[0])
    if origin.node and not origin.place and (0 in values or is_nan):
        return (
            "The derivative is not finite at this input. Keep the forward call's input away from "
            "that point, with a small epsilon or a clamp."
        )
    if any(0 in each.shape for each in origin.inputs):
        return "Nothing was selected. Skip this case, or divide a sum by max(count, 1)."
    if re.match(r"(std|var)(_mean)?$", name) and is_nan:
        return "One element has no unbiased variance. Pass correction=0, or drop such a batch."
    if sinks == ["parameter"] and (
        0 in values if name == "addcdiv" else "fused" in name and is_nan
    ):
        return f"The optimizer's denominator is 0 in {dtype}. Raise eps, or keep float32 weights."
    if name in ("div", "true_divide", "reciprocal", "addcdiv", "remainder") and 0 in values:
        return "The divisor is 0. Add an epsilon to it, or clamp it, before dividing."
    if name in _LOGARITHMS:
        return "Clamp the input above 0, or use log_softmax or a loss that takes logits."
    if name in _DOMAINS and (is_nan or 0 in values or name in ("atanh", "erfinv")):
        return f"The input is outside the function's domain. Clamp it to {_DOMAINS[name]}."
    if is_nan:
        return "Compare the inputs above with what this operator is defined for."
    if dtype == "float16":
        fix = "Use a GradScaler" if origin.node else "Run this part in float32, scale it down"
        return f"float16 ends at 65504. {fix}, or use bfloat16."
    if name == "exp":
        return "Subtract the maximum first, or use softmax, logsumexp or softplus, which do."
    return (
        f"The result is too large for {dtype}. If the inputs grew over the steps, lower the "
        "learning rate or clip the gradients."
    )
