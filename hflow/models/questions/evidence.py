"""A model's answers as evidence. Their names start with `model_`, so none passes for a person's."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hflow.models import sampling
from hflow.steps import Evidence
from hflow.steps.evidence import checked_name

if TYPE_CHECKING:
    from hflow.models.questions.answers import Answer, Form, Reply

Span = tuple[int, int]
UNSAID = "the model did not say"


@dataclass(frozen=True)
class SpanAnswer:
    span: Span
    answer: "Answer"
    reply: "Reply"


class Answers:
    def __init__(self, step: str, form: "Form") -> None:
        self.form, self._step = form, step
        self.columns = {field: checked_name(f"model_{field}") for field in form.fields}
        self.shares = {field: f"model_{field}_share" for field in form.flags}
        self.tokens = f"{step}_input_tokens", f"{step}_output_tokens"

    def of_whole(self, said: SpanAnswer) -> Evidence:
        evidence = self._with_tokens([said])
        for field, value in said.answer.items():
            if value is None:
                evidence.cannot_measure(self.columns[field], because=UNSAID)
            else:
                evidence.measure(None, **{self.columns[field]: value})
        return evidence

    def over_time(self, said: Sequence[SpanAnswer]) -> Evidence:
        evidence = self._with_tokens(said)
        for field, share in self.shares.items():
            stretches = [
                (self.columns[field] if each.answer[field] else "", *each.span)
                for each in said
                if each.answer[field] is not None
            ]
            if stretches:
                evidence.measure(None, **{share: sampling.share_of(self.columns[field], stretches)})
            else:
                evidence.cannot_measure(share, because=UNSAID)
            for state, start_ns, end_ns in sampling.joined(stretches):
                if state:
                    evidence.add_interval(state, start_ns, end_ns)
        rows = ({"start_ns": s.span[0], "end_ns": s.span[1], "answer": s.answer} for s in said)
        return evidence.attach(f"{self._step}.jsonl", "".join(f"{json.dumps(r)}\n" for r in rows))

    def of_intervals(self, said: Sequence[SpanAnswer]) -> Evidence:
        """A boolean field gives an interval where it holds, and any other field its text."""
        evidence = self._with_tokens(said)
        for each in said:
            for field, value in each.answer.items():
                if value is not None and value is not False and (text := str(value).strip()):
                    detail = None if value is True else text
                    evidence.add_interval(self.columns[field], *each.span, detail=detail)
        return evidence

    def _with_tokens(self, said: Sequence[SpanAnswer]) -> Evidence:
        evidence = Evidence()
        used = zip(*((s.reply.input_tokens, s.reply.output_tokens) for s in said), strict=True)
        for name, counts in zip(self.tokens, used, strict=True):
            if None in counts:
                evidence.cannot_measure(name, because="the endpoint did not count them")
            else:
                evidence.measure(None, **{name: sum(counts)})
        return evidence
