"""Images, in the prompt and from a tool: coloured squares spell a word."""

import struct
import zlib

import pytest_vf as vf

COLORS = {"A": ("red", b"\xff\0\0"), "E": ("green", b"\0\xff\0"), "T": ("blue", b"\0\0\xff")}
WORDS = ["TEA", "EAT", "ATE", "TAT"]


def square(letter, side=64):
    def chunk(kind, data):
        return struct.pack("!I", len(data)) + kind + data + struct.pack("!I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack("!IIBBBBB", side, side, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress((b"\0" + COLORS[letter][1] * side) * side, level=0))
    return vf.image(b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b""))


class Codeword(vf.Task):
    word: str

    @vf.tool
    def last_square(self):
        """Show the square that is missing from the prompt."""
        return square(self.word[-1])

    def solve(self):
        return self.word

    @vf.reward
    def correct(self, trace: vf.Trace) -> bool:
        return vf.scoring.same_text(trace.last_reply, self.word, ignore_case=True)


class ColorCodeword(vf.Taskset):
    default_recording: str = "script"

    def load(self):
        key = ", ".join(f"{color} is {letter}" for letter, (color, _) in COLORS.items())
        text = f"Three squares spell a word: {key}. Here are the first two. Reply with the word alone."
        return [Codeword(id=word, word=word, prompt=[text, *map(square, word[:2])]) for word in WORDS]

    def recordings(self):
        look = {"tool_calls": [{"function": {"name": "last_square"}}]}
        return {"script": [{"task": word, "replies": [look, word]} for word in WORDS]}
