"""Compose files. The expected values are those that `docker-compose config` 5.5 gives."""

import random

import pytest

from pytest_vf.errors import DataError
from pytest_vf.formats.compose import read_compose
from pytest_vf.formats.compose_variables import interpolate, with_env_file

VARIABLES = {"SET": "set", "EMPTY": "", "BLANK": None, "DOLLAR": "$SET"}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "compose.yaml").write_text(text)
        return read_compose(tmp_path / "compose.yaml", VARIABLES)

    return read


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("$SET-${SET}x $EMPTY.", "set-setx ."),
        ("$$SET $$$SET $ $1 a$", "$SET $set $ $1 a$"),
        ("$DOLLAR ${BLANK}", "$SET "),
        ("${SET:-d} ${EMPTY:-d} ${NO:-d} ${BLANK:-d}", "set d d d"),
        ("${SET-d} ${EMPTY-d} ${NO-d} ${BLANK-d}", "set  d d"),
        ("${SET:+d} ${EMPTY:+d} ${NO:+d}", "d  "),
        ("${SET+d} ${EMPTY+d} ${NO+d}", "d d "),
        ("${SET:?why} ${EMPTY?why}", "set "),
        ("${NO:-${NO:-${SET}}}} ${SET:-${NO?why}}", "set} set"),
        ("${NO:-{a}} ${NO:-a}b} ${NO:-$${SET}} ${NO:-a:-b}", "{a} ab} ${SET} a:-b"),
    ],
)
def test_each_form_of_a_variable(written, value):
    assert interpolate(written, VARIABLES) == value


@pytest.mark.parametrize("written", ["${", "${}", "${1}", "${SET", "${SET:x}", "${SET/a/b}", "${NO:-a\nb}"])
def test_a_malformed_variable_is_an_error(written):
    with pytest.raises(ValueError, match=r"Write \$\$"):
        interpolate(written, VARIABLES)


@pytest.mark.parametrize("written", ["$HOME", "a${HOME}", "${HOME?why}", "${NO:-$HOME}", "${EMPTY:?why}"])
def test_a_variable_that_was_not_given_is_asked_for(written):
    with pytest.raises(ValueError, match=r"asks for \$(HOME|EMPTY)"):
        interpolate(written, VARIABLES)


def test_any_text_survives_escaping_and_none_crashes():
    draw = random.Random(0)
    for _ in range(3000):
        text = "".join(draw.choices(["$", "${", "{", "}", "SET", "NO", ":", "-", "+", "?", "\n"], k=8))
        assert interpolate(text.replace("$", "$$"), {}) == text
        try:
            filled = interpolate(text, {"SET": "\0"})
        except ValueError:
            continue
        assert filled.count("\0") <= text.count("SET")


def test_the_env_file_supplies_what_is_not_set(tmp_path):
    lines = [
        "# a comment",
        "SET=loses",
        "export BLANK = wins # a comment",
        "A='$SET #'",
        'B="${BLANK}\\t\\$SET',
        'more" # a comment',
        "C=",
        "D=a#b",
        "NOTHING",
    ]
    (tmp_path / ".env").write_text("\r\n".join(lines))
    found = with_env_file(tmp_path / ".env", VARIABLES)
    assert found == VARIABLES | {"BLANK": "wins", "A": "$SET #", "B": "wins\t$SET\nmore", "C": "", "D": "a#b"}
    (tmp_path / ".env").write_text("A=1\nB='open")
    with pytest.raises(DataError, match="line 2"):
        with_env_file(tmp_path / ".env", {})


def test_the_env_file_cannot_be_a_link_to_a_file_of_this_machine(tmp_path):
    (tmp_path / "private").write_text("KEY=secret")
    (tmp_path / "task").mkdir()
    (tmp_path / "task/.env").symlink_to(tmp_path / "private")
    with pytest.raises(DataError, match="a link"):
        with_env_file(tmp_path / "task/.env", {})


def test_scalars_are_read_as_compose_reads_them(read):
    written = "{A: no, B: 22:22, C: True, D: 1.0, E: 1.10, F: 010, G: 09, ON: 1e3, $SET: $SET, SET: , NO: }"
    assert read(f"services: {{a: {{environment: {written}}}}}")["a"].environment == {
        "A": "no",
        "B": "22:22",
        "C": "true",
        "D": "1",
        "E": "1.1",
        "F": "8",
        "G": "9",
        "ON": "1000",
        "$SET": "set",
        "SET": "set",
    }


def test_a_sidecar_has_variables_in_every_value(read, tmp_path):
    services = read("""
        x-common: &common {user: $SET}
        services:
          default: {depends_on: [db], x-default: true}
          db:
            <<: *common
            image: postgres:${TAG:-16}
            command: serve -p ${PORT:-5432} '$$HOME'
            healthcheck: {test: "ready ${PORT:-5432}"}
            mem_limit: 1.5gb
            deploy: {resources: {limits: {cpus: "${CPUS:-0.5}"}, reservations: {memory: 1M}}}
    """)
    assert list(services) == ["db", "default"]
    assert services["default"].extensions == {"x-default": True}
    assert services["db"].as_sidecar(tmp_path).model_dump(exclude_defaults=True) == {
        "image": "postgres:16",
        "command": ["serve", "-p", "5432", "$HOME"],
        "ready": ["sh", "-c", "ready 5432"],
        "user": "set",
        "cpus": 0.5,
        "memory_mb": 1536,
    }


@pytest.mark.parametrize(
    ("services", "cause"),
    [
        ("[a]", "under its name"),
        ("{a: 1}", "service a"),
        ("{a: {}}", "an image or a dockerfile"),
        ("&loop {a: *loop}", "service a"),
        ("{a: {mem_limit: lots}}", "512m"),
        ('{a: {command: "\'"}}', "quotation"),
        ("{a: {deploy: {replicas: 2}}}", "deploy.replicas"),
        ("{a: {deploy: {resources: {reservations: {devices: [gpu]}}}}}", "devices"),
        ("{a: {image: x, volumes: [/data]}}", "volumes"),
        ("{a: {depends_on: [a]}}", "circle"),
        ("{a: [", "compose.yaml is not valid YAML"),
    ],
)
def test_what_cannot_be_honoured_is_refused(read, tmp_path, services, cause):
    with pytest.raises(DataError, match=cause):
        read(f"services: {services}")["a"].as_sidecar(tmp_path)
