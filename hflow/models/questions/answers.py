"""The form that an answer must have, and a model's reply read against it."""

import json
import re
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, RootModel, ValidationError

from hflow.errors import HflowError, PipelineError
from hflow.steps.evidence import Value

Answer = dict[str, Value | None]
EXCERPT = 200
KINDS = {
    "string": "text",
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "null": "null",
}
WORDING = {"title", "description", "default"}
PLAIN_KEYWORDS = {*WORDING, "type", "maxLength"}
WRAPPING = re.compile(r"(?:<think>.*?</think>\s*)?(?:```(?:json)?(.*)```|(.*))", re.DOTALL)
"""What models put around JSON when the server does not hold them to the schema."""


@dataclass(frozen=True)
class Reply:
    text: str
    was_cut_short: bool
    input_tokens: int | None
    output_tokens: int | None


class Form:
    def __init__(self, answer: type[BaseModel]) -> None:
        is_model = isinstance(answer, type) and issubclass(answer, BaseModel)
        if not is_model or issubclass(answer, RootModel) or not answer.model_fields:
            raise PipelineError(f"the answer is a pydantic model with fields, not {answer!r:.60}")
        self._answer = answer
        self.schema: dict[str, Any] = answer.model_json_schema()
        self.fields = list(answer.model_fields)
        self.flags = [
            name
            for name, field in answer.model_fields.items()
            if field.annotation in (bool, bool | None)
        ]

    def read(self, reply: Reply) -> Answer:
        """A field that the reply left out is None, whatever its default: the model did not say."""
        unwrapped = WRAPPING.fullmatch(reply.text.strip())
        assert unwrapped is not None
        try:
            answer = self._answer.model_validate_json(unwrapped[1] or unwrapped[2] or "")
        except ValidationError as error:
            raise HflowError(self._complaint(reply, error)) from None
        if not (said := answer.model_fields_set & set(self.fields)):
            raise HflowError(f"the model's reply answers nothing: {excerpt(reply.text)}")
        values = answer.model_dump(mode="json", by_alias=False, include=said)
        return {name: _as_value(values.get(name)) for name in self.fields}

    def _complaint(self, reply: Reply, error: ValidationError) -> str:
        first = error.errors()[0]
        cause = ": ".join([*map(str, first["loc"]), first["msg"]])
        remedy = "Reword the question, or use a server that holds its model to a JSON schema."
        if reply.was_cut_short:
            cause, remedy = "it was cut short", "Raise max_tokens in the endpoint's options."
        return (
            f"the model's reply is no {self._answer.__name__} ({cause}): "
            f"{excerpt(reply.text)!r}. {remedy}"
        )


def instruction(schema: dict[str, Any]) -> str:
    """The form in words, since a server may enforce a schema and not show it to the model.

    Shown a schema, a small model tends to copy from it. So only intricate fields are given theirs.
    """
    definitions = schema.get("$defs", {})
    fields = []
    for name, field in _resolved(schema, definitions)["properties"].items():
        about = ": ".join(filter(None, [_kind_of(field, definitions), field.get("description")]))
        fields.append(f"{json.dumps(name, ensure_ascii=False)} ({about})")
    text = f"Reply in JSON, with the field{'s' * (len(fields) > 1)} {', '.join(fields)}."
    return text + (f" Its $defs are {json.dumps(definitions)}." if "#/$defs/" in text else "")


def _kind_of(field: dict[str, Any], definitions: dict[str, Any]) -> str:
    whole = _resolved(field, definitions)
    if "anyOf" in whole:
        return " or ".join(_kind_of(choice, definitions) for choice in whole["anyOf"])
    if "enum" in whole:
        return " or ".join(json.dumps(choice, ensure_ascii=False) for choice in whole["enum"])
    if whole.get("type") in KINDS and not whole.keys() - PLAIN_KEYWORDS:
        return KINDS[whole["type"]]
    return json.dumps({word: value for word, value in field.items() if word not in WORDING})


def _resolved(field: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    return dict(definitions.get(field.get("$ref", "").rpartition("/")[2], field))


def excerpt(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= EXCERPT else f"{line[:EXCERPT]}…"


def _as_value(value: object) -> Value | None:
    return value if isinstance(value, Value | None) else json.dumps(value, ensure_ascii=False)
