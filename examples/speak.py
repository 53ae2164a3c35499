"""Turns a sentence into a .wav file with a Piper voice. It needs `pip install . piper-tts huggingface_hub`.

Usage: python examples/speak.py "Hello, world." hello.wav
"""

import argparse
import wave

from huggingface_hub import hf_hub_download
from piper import PiperVoice

import nnpack.onnxruntime

VOICES = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentence")
    parser.add_argument("output")
    options = parser.parse_args()
    # Piper finds the phonemes, and calls what it takes for ONNX Runtime.
    nnpack.onnxruntime.enable()
    voice = PiperVoice.load(hf_hub_download(VOICES, VOICE), hf_hub_download(VOICES, f"{VOICE}.json"))
    with wave.open(options.output, "wb") as file:
        voice.synthesize_wav(options.sentence, file)
        print(f"{file.getnframes() / file.getframerate():.1f} s of sound; {nnpack.onnxruntime.counts()}")


if __name__ == "__main__":
    main()
