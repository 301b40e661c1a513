"""The files in which a program gets its prompt and settings."""

import base64
import mimetypes
from collections.abc import Mapping
from pathlib import PurePosixPath
from shlex import join, quote

import pytest_vf as vf
from pytest_vf.extend import split_data_url

_LONGEST_VARIABLE = 30_000


def image_files(message: vf.Message, stem: PurePosixPath) -> list[vf.Entry]:
    """For a program that takes images by their paths."""
    files = []
    for number, url in enumerate(message.images):
        if (inline := split_data_url(url)) is None:
            raise vf.Fault("harness", "This agent takes an image only as a data: URL.")
        name = f"{stem.name}-{number}{mimetypes.guess_extension(inline[0]) or ''}"
        files.append(vf.Entry(stem.with_name(name), base64.b64decode(inline[1])))
    return files


async def launch_with_texts(
    session: vf.Session, texts: Mapping[PurePosixPath, str], command: str, env: Mapping[str, str]
) -> None:
    """Write files first. Short ones travel in variables: a copy into a container takes 60 ms."""
    steps, carried = [], {}
    for number, (path, text) in enumerate(texts.items()):
        if len(text) > _LONGEST_VARIABLE or "\0" in text or not text.isascii():  # which a locale could alter
            await session.runtime.write(path, text)
        else:
            carried[name := f"VF_TEXT_{number}"] = text
            steps += [join(["mkdir", "-p", str(path.parent)]), f'printf %s "${name}" >{quote(str(path))}']
            steps += [f"unset {name}"]
    await session.launch(" && ".join([*steps, command]), {**env, **carried})
