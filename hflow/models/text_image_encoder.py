"""A model such as SigLIP, which gives a picture and the text that describes it similar vectors."""

import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import sentencepiece  # noqa: F401  SigLIP's tokenizer needs it, and Transformers does not bring it
import torch
import transformers
from numpy.typing import NDArray

from hflow.errors import UsageError
from hflow.models.image_encoder import PictureModel
from hflow.models.loading import first_line


class TextImageEncoder(PictureModel):
    def __init__(self, folder: Path, device: str | None) -> None:
        super().__init__(folder, device)
        if not hasattr(self._model, "get_text_features"):
            raise UsageError(
                f"{folder} holds a model of pictures alone. A search needs one that also reads "
                "text, such as SigLIP."
            )
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(
                folder, trust_remote_code=False, local_files_only=True
            )
        except Exception as error:  # each library under Transformers has errors of its own
            raise UsageError(
                f"{folder} holds no tokenizer that can be loaded ({first_line(error)}). "
                "Download the model again, with all of its files."
            ) from None
        settings = self._model.config.text_config
        # Without its files, a tokenizer may be made up that knows no words.
        if len(self._tokenizer) < settings.vocab_size / 2:
            raise UsageError(f"{folder} lacks the model's vocabulary. Download the model again.")
        self._most_tokens = settings.max_position_embeddings
        self._lock = threading.Lock()

    def encode(self, pictures: Iterable[NDArray[np.uint8]]) -> Iterator[NDArray[np.float32]]:
        """A vector for each RGB picture."""
        for pixels in self._batches(pictures):
            with torch.inference_mode():
                vectors = self._model.get_image_features(pixel_values=pixels).pooler_output
            yield from vectors.cpu().numpy()

    def encode_text(self, text: str) -> NDArray[np.float32]:
        """SigLIP was trained on lower case, padded to the full length, and needs both."""
        with self._lock, torch.inference_mode():
            words = self._tokenizer.tokenize(text.lower())
            if not words:
                raise UsageError(f"the model finds no word in {text!r}. Describe a picture.")
            room = self._most_tokens - self._tokenizer.num_special_tokens_to_add()
            if len(words) > room:
                raise UsageError(
                    f"the text is {len(words):,} tokens long, and the model reads at most {room}. "
                    "Describe one picture, in a short sentence."
                )
            tokens = self._tokenizer(
                [text.lower()],
                padding="max_length",
                max_length=self._most_tokens,
                return_tensors="pt",
            )
            (vector,) = self._model.get_text_features(**tokens.to(self._device)).pooler_output
        return np.asarray(vector.cpu().numpy(), np.float32)
