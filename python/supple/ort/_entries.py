"""What a session's config entries mean to Supple. As in ONNX Runtime, an unknown key is ignored."""

import platform
from collections.abc import Mapping

from supple.ort import _errors

_OWN_PREFIX = "supple."

_OFF = ("", "0")
_INEXACT = "it would change the results, and Supple computes what the model says"
_ROUNDING = "set supple.precision to bfloat16 for the like"
_LIMIT = "Supple's compiler has no such limit"
# The entries that change results, refuse models or write files, and that Supple cannot honour.
# Each has the values that ask for nothing, and the reason.
_REFUSED = {
    "ep.context_enable": (_OFF, "save an executable with supple.compile instead"),
    "optimization.constant_folding_max_output_size_in_bytes": (_OFF, _LIMIT),
    "optimization.enable_cast_chain_elimination": (_OFF, _INEXACT),
    "optimization.enable_gelu_approximation": (_OFF, _INEXACT),
    "session.collect_node_memory_stats_to_file": (("",), "use enable_profiling instead"),
    "session.compile_only": (_OFF, "use supple.compile instead"),
    "session.enable_quant_qdq_cleanup": (_OFF, _INEXACT),
    "session.function_expansion_byte_limit": (("",), _LIMIT),
    "session.function_expansion_node_limit": (("",), _LIMIT),
    "session.gqa_value_layout": (("", "BNSH"), "caches have the layout that the model says"),
    "session.load_model_format": (("", "ONNX", "SUPPLE"), "Supple reads ONNX and SUPPLE"),
    "session.moe.offload.mode": (("", "off"), "Supple keeps all experts in memory"),
    "session.set_denormal_as_zero": (_OFF, _INEXACT),
    "session.strict_shape_type_inference": (_OFF, "use onnx.checker with full_check instead"),
}
if platform.machine() == "aarch64":
    _REFUSED["mlas.enable_gemm_fastmath_arm64_bfloat16"] = (_OFF, _ROUNDING)


def refuse_what_cannot_be_honoured(entries: Mapping[str, str]) -> None:
    for key, (harmless, reason) in _REFUSED.items():
        if key in entries and entries[key] not in harmless:
            raise _errors.NotImplemented(
                f"the config entry {key}={entries[key]} is not supported: {reason}"
            )
    if is_on(entries, "session.disable_cpu_ep_fallback"):
        raise _errors.Fail("session.disable_cpu_ep_fallback forbids the only provider, the CPU")


def is_on(entries: Mapping[str, str], key: str) -> bool:
    return entries.get(key) == "1"


def asks_for_float_activations(entries: Mapping[str, str]) -> bool:
    """Whether what narrow weights multiply must not be rounded to 8 bits."""
    level = entries.get("session.qdq_matmulnbits_accuracy_level", "4")
    return is_on(entries, "mlas.qnbit.force_fp32") or level != "4"


def compile_texts(entries: Mapping[str, str]) -> dict[str, str]:
    """The options of `supple.compile`, as text."""
    return {
        key.removeprefix(_OWN_PREFIX): value
        for key, value in entries.items()
        if key.startswith(_OWN_PREFIX)
    }
