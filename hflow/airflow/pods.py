"""A step's `executor_config`, as Airflow's executors take it."""

from collections.abc import Iterator, Mapping
from typing import Any

from hflow.errors import PipelineError

POD = "pod_override"


def for_airflow(config: Mapping[str, Any], step: str) -> dict[str, Any]:
    """The pod may be plain data, as in YAML, so that a pipeline needs no Kubernetes to load."""
    if not isinstance(given := config.get(POD), Mapping):
        return dict(config)
    try:
        from airflow.providers.cncf.kubernetes.pod_generator import PodGenerator
    except ImportError:  # then no executor here makes pods
        return dict(config)
    try:
        pod = PodGenerator.deserialize_model_dict(dict(given))
    except Exception as error:
        raise PipelineError(f"step {step}: its {POD} is no pod: {error}") from None
    for path in _lost(given, PodGenerator.serialize_pod(pod), POD):
        raise PipelineError(
            f"step {step}: a pod has no field {path}. Spell it as in Kubernetes' YAML, "
            "as in nodeSelector."
        )
    return {**config, POD: pod}


def _lost(given: Any, kept: Any, path: str) -> Iterator[str]:
    """Kubernetes' client drops a field that it does not know."""
    if isinstance(given, Mapping) and isinstance(kept, Mapping):
        for name, value in given.items():
            if name in kept:
                yield from _lost(value, kept[name], f"{path}.{name}")
            elif value is not None:
                yield f"{path}.{name}"
    elif isinstance(given, list) and isinstance(kept, list):
        for number, pair in enumerate(zip(given, kept, strict=False)):
            yield from _lost(*pair, f"{path}[{number}]")
