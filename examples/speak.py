"""Speaks phonemes into a WAV file, with a Piper voice.

pip install huggingface_hub
python examples/speak.py [speech.wav ["phonemes"]]

`espeak-ng -q --ipa "Any sentence"` prints the phonemes of other text.
"""

import json
import sys
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import lanewise as lw

REPOSITORY = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# "Hello! This voice was compiled on your own computer."
PHONEMES = "həlˈoʊ! ðɪs vˈɔɪs wʌz kəmpˈaɪld ˌɑːn jʊɹ ˈoʊn kəmpjˈuːɾɚ."  # noqa: RUF001


def request(phonemes, voice):
    """The voice expects a start, a blank after each phoneme, and an end."""
    numbers, settings = voice["phoneme_id_map"], voice["inference"]
    if unknown := sorted(set(phonemes) - set(numbers)):
        sys.exit(f"the voice has no phonemes {unknown}")
    ids = [n for each in "^" + "_".join(["", *phonemes, ""]) + "$" for n in numbers[each]]
    scales = [settings[name] for name in ("noise_scale", "length_scale", "noise_w")]
    return {"input": [ids], "input_lengths": [len(ids)], "scales": scales}


def main(path="speech.wav", phonemes=PHONEMES):
    voice = json.loads(Path(hf_hub_download(REPOSITORY, VOICE + ".json")).read_bytes())
    model, rate = lw.onnx.load(hf_hub_download(REPOSITORY, VOICE)), voice["audio"]["sample_rate"]
    samples = model.run(request(phonemes, voice))["output"].ravel()
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((np.clip(samples, -1, 1) * 32767).astype(np.int16).tobytes())
    print(f"{path}: {len(samples) / rate:.1f} seconds")


if __name__ == "__main__":
    main(*sys.argv[1:3])
