"""A streaming keyword spotter: from a WAV file, through log-mel features, to a decision.

    python -m examples.keyword_spotter [--words FOLDER] [--listen FILE.wav] [-o FOLDER]

It trains a small network on one-second clips, and compiles it, features included, to one int8
program for the Cortex-M4. Each call takes 20 ms of samples, and runs under QEMU. `--words` is a
folder with a subfolder of 16 kHz clips for each word, as in Speech Commands. Without it, the words
are three synthetic glides between vowels.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import torch
from torch import nn

import tinsmith

RATE, FRAME, HOP, BANDS = 16_000, 400, 160, 32
STEP = 2 * HOP
SILENCE = "(silence)"
SURE = 0.9

FORMANTS = {"a": (750, 1200), "i": (290, 2300), "u": (310, 750)}
GLIDES = {"aye": "ai", "you": "iu", "wah": "ua"}


class LogMel(nn.Module):
    def __init__(self):
        super().__init__()
        mels = (torch.arange(FRAME // 2 + 1) * RATE / FRAME / 700).log1p()
        distances = mels * (BANDS + 1) / mels[-1] - torch.arange(1, BANDS + 1)[:, None]
        self.register_buffer("bank", (1 - distances.abs()).relu())
        self.register_buffer("window", torch.hann_window(FRAME))

    def forward(self, samples):
        spectrum = torch.stft(
            samples, FRAME, HOP, window=self.window, center=False, return_complex=True
        )
        power = spectrum.real.square() + spectrum.imag.square()
        return (self.bank @ power + 1e-2).log()


class Spotter(nn.Module):
    """Takes a second of samples, and gives the most likely word and how likely each one is."""

    def __init__(self, words):
        super().__init__()
        self.features = LogMel()
        self.network = nn.Sequential(
            *(nn.Conv1d(BANDS, 32, 5, stride=2), nn.BatchNorm1d(32), nn.ReLU()),
            *(nn.Conv1d(32, 32, 5), nn.BatchNorm1d(32), nn.ReLU()),
            *(nn.Conv1d(32, 32, 5, dilation=2), nn.BatchNorm1d(32), nn.ReLU()),
            *(nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(32, words)),
        )

    def forward(self, samples):
        scores = self.network(self.features(samples))
        return scores.argmax(1), scores.softmax(1)


def spoken(glide, random):
    """A second in which a voice's harmonics pass from one vowel's formants to the other's."""
    length = int(random.uniform(0.3, 0.5) * RATE)
    along = np.linspace(0, 1, length)[:, None]
    harmonics = random.uniform(100, 240) * np.arange(1, 25)
    start, end = (np.array(FORMANTS[vowel]) * random.uniform(0.92, 1.08) for vowel in glide)
    formants = start + (end - start) * along
    gains = sum(np.exp(-(((harmonics - f[:, None]) / 150) ** 2)) for f in formants.T)
    voice = (gains * np.sin(2 * np.pi * harmonics * along * length / RATE)).sum(1)
    voice *= np.sin(np.pi * along[:, 0]) ** 0.5 * random.uniform(0.03, 0.2)
    before = random.integers(RATE - length)
    return np.pad(voice, (before, RATE - length - before))


def clips_by_word(folder, random):
    if folder is None:
        return {word: [spoken(g, random) for _ in range(40)] for word, g in GLIDES.items()}
    return {
        word.name: [
            soundfile.read(path, RATE, fill_value=0)[0] for path in sorted(word.glob("*.wav"))
        ]
        for word in sorted(folder.iterdir())
        if any(word.glob("*.wav"))
    }


def noisy(samples, random):
    return np.float32(samples + random.normal(size=len(samples)) * random.uniform(0, 0.01))


def trained(clips, labels):
    model = Spotter(int(labels.max()) + 1)
    features = model.features(clips)
    optimizer = torch.optim.Adam(model.network.parameters(), 5e-3)
    for _ in range(max(120, len(clips) // 2)):
        batch = torch.randint(len(clips), (32,))
        loss = nn.functional.cross_entropy(model.network(features[batch]), labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return model.eval().requires_grad_(False)


def listen(program, path, words):
    """Yields the time and the word whenever the program has been sure of a new one for 0.2 s."""
    samples, rate = soundfile.read(path, dtype="float32")
    if rate != RATE or samples.ndim != 1:
        raise SystemExit(f"{path} must have one channel of {RATE} samples a second")
    program.reset()
    results = map(program, samples[: len(samples) // STEP * STEP].reshape(-1, 1, STEP))
    decisions = (words[best[0]] if chances.max() > SURE else None for best, chances in results)
    call, last = 0, SILENCE
    for word, run in itertools.groupby(decisions):
        count = len(list(run))
        if word not in (None, last) and count * STEP >= 0.2 * RATE:
            yield call * STEP / RATE, (last := word)
        call += count


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--words", type=Path)
    parser.add_argument("--listen", type=Path, help="by default, a new clip of each word in turn")
    parser.add_argument("--output", "-o", type=Path, help="export the firmware's C here")
    options = parser.parse_args(arguments)
    torch.manual_seed(0)
    random = np.random.default_rng(0)

    by_word = clips_by_word(options.words, random)
    held_out = [clips.pop() for clips in by_word.values()]
    by_word[SILENCE] = [np.zeros(RATE)] * max(map(len, by_word.values()))
    clips = torch.tensor(np.stack([noisy(x, random) for own in by_word.values() for x in own]))
    labels = torch.tensor([label for label, own in enumerate(by_word.values()) for _ in own])
    model = trained(clips, labels)

    calibration = clips[torch.randperm(len(clips))[:12]]
    program = tinsmith.compile(
        model, (clips[:1],), "cortex-m4", "int8", calibration, stream_step=STEP
    )
    print(program.report)
    print(f"A call takes {program.profile().instructions:,} instructions under QEMU.")
    if options.output:
        program.export(options.output, name="spotter")

    with tempfile.TemporaryDirectory() as folder:
        path = options.listen or Path(folder, "words.wav")
        if not options.listen:
            soundfile.write(
                path, noisy(np.concatenate([*held_out, np.zeros(RATE // 2)]), random), RATE
            )
        heard = [
            (time, word) for time, word in listen(program, path, list(by_word)) if word != SILENCE
        ]
    for time, word in heard:
        print(f"{time:5.2f} s  {word}")
    return program, [word for _, word in heard]


if __name__ == "__main__":
    main()
