"""The files in which a program gets its prompt and settings."""

import base64
import mimetypes
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from shlex import join, quote

import pytest_vf as vf
from pytest_vf.extend import split_data_url

_LONGEST_VARIABLE = 30_000
PAST_ANY_PROXY = 'export NO_PROXY="127.0.0.1,${NO_PROXY:-$no_proxy}" && export no_proxy="$NO_PROXY"'
"""A shell command that keeps a proxy which a project's `.env` names from getting the model calls."""


def inline_image(url: str) -> tuple[str, str]:
    """Return the media type and the base64 text of an image, for a program that fetches none."""
    inline = split_data_url(url)
    if inline is None:
        raise vf.Fault("harness", "This agent takes an image only as a data: URL.")
    return inline


def image_files(message: vf.Message, stem: PurePosixPath) -> list[vf.Entry]:
    """Return a message's images as files named after `stem`, for a program that takes their paths."""
    files = []
    for number, url in enumerate(message.images):
        media_type, data = inline_image(url)
        name = f"{stem.name}-{number}{mimetypes.guess_extension(media_type) or ''}"
        files.append(vf.Entry(stem.with_name(name), base64.b64decode(data)))
    return files


def copying_from_home(session: vf.Session, patterns: str, folder: PurePosixPath) -> str:
    """Return a shell command that copies what the image's home has under these glob patterns into a folder.

    What the folder already has stays. The command does nothing where the home could be the host's.
    """
    if session.turn or not session.runtime.isolated:
        return ":"
    target = quote(str(folder))
    sources = " ".join(f"~/{pattern}" for pattern in patterns.split())
    is_new = f'[ -e "$vf_one" ] && [ ! -e {target}/"${{vf_one##*/}}" ]'
    copy = f'mkdir -p {target} && cp -RL "$vf_one" {target}'
    return f"for vf_one in {sources}; do {is_new} && {copy} || :; done"


async def launch_with_texts(
    session: vf.Session, texts: Mapping[PurePosixPath, str], command: str, env: Mapping[str, str]
) -> None:
    """Write these files, and then launch a shell command.

    Short texts travel in variables and are written by the shell, since a copy into a container takes 60 ms.
    """
    steps = []
    variables = dict(env)
    for number, (path, text) in enumerate(texts.items()):
        # A locale could alter a variable that is not ASCII.
        if len(text) > _LONGEST_VARIABLE or "\0" in text or not text.isascii():
            await session.runtime.write(path, text)
        else:
            name = f"VF_TEXT_{number}"
            variables[name] = text
            steps.append(join(["mkdir", "-p", str(path.parent)]))
            steps.append(f'printf %s "${name}" >{quote(str(path))}')
            steps.append(f"unset {name}")
    await session.launch(" && ".join([*steps, command]), variables)


def after_steps(steps: Sequence[str], argv: Sequence[str]) -> list[str]:
    """Return a command that runs these shell commands, and then becomes the program."""
    return ["sh", "-c", " && ".join([*steps, f"exec {join(argv)}"])]
